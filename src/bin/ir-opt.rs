fn main() -> std::process::ExitCode {
    eggfuse::cli::ir_opt(std::env::args_os()).into()
}
