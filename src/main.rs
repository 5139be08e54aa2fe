fn main() -> std::process::ExitCode {
    ambient_engine::cli::main()
}
