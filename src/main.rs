fn main() -> std::process::ExitCode {
    ambient_engine::main()
}
