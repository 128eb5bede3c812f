fn main() -> std::process::ExitCode {
    service_ca::run()
}
