//! A drop-in for llama-server that runs the active build.

fn main() -> std::process::ExitCode {
    ambient_engine::drop_in_main()
}
