fn main() -> std::process::ExitCode {
    eggfuse::cli::eggfuse(std::env::args_os()).into()
}
