fn main() -> std::process::ExitCode {
    datool::main()
}
