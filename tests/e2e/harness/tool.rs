//! Running a program to its end.

use std::{
    env,
    ffi::OsStr,
    fmt,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use serde_json::Value;

/// Runs a tool that must succeed, and returns what it printed.
#[track_caller]
pub fn run(name: &str, args: &[&str]) -> String {
    tool(name).args(args).run().ok()
}

/// A command for the built `service-ca`.
pub fn binary() -> Command {
    tool(env!("CARGO_BIN_EXE_service-ca"))
}

/// A command for a program on `PATH`, or at an absolute path. It dies with the tests, and sees
/// none of the machine's own settings for service-ca or a cluster.
#[track_caller]
pub fn tool(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(locate("setpriv"));
    command.args(["--pdeathsig=KILL", "--"]).arg(locate(program));
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        let ours = ["SERVICE_CA_", "KUBE", "RUST_LOG"].iter().any(|start| text.starts_with(start));
        if ours || text.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
}

/// Where a program is on `PATH`.
#[track_caller]
fn locate(program: impl AsRef<Path>) -> PathBuf {
    let program = program.as_ref();
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file());
    let Some(found) = found else {
        panic!(
            "{} is not on PATH: run the tests with tests/run, which installs it",
            program.display()
        )
    };
    found
}

/// Runs a [`Command`] and keeps all that a failure message needs.
pub trait Run {
    /// Runs it with `input` on its standard input.
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Output;

    /// Runs it with no input.
    fn run(&mut self) -> Output {
        self.feed([])
    }
}

impl Run for Command {
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Output {
        let command = describe(self);
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().unwrap_or_else(|error| panic!("{command}: {error}"));
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        let output = thread::scope(|scope| {
            // A program may rightly exit before it has read everything.
            scope.spawn(move || stdin.write_all(input).ok());
            child.wait_with_output().unwrap()
        });
        Output {
            command,
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            bytes: output.stdout,
        }
    }
}

/// The command line without its `setpriv` prefix.
pub(super) fn describe(command: &Command) -> String {
    let words = command.get_args().skip_while(|word| *word != "--").skip(1);
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    if words.is_empty() { format!("{command:?}") } else { words.join(" ") }
}

/// How a program ended.
pub struct Output {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Standard output as it was written.
    pub bytes: Vec<u8>,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Asserts success, and returns standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded(), "{self:?}");
        self.stdout
    }

    /// Asserts success, and parses standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        assert!(self.succeeded(), "{self:?}");
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Asserts an orderly failure, which a panic is not, and returns standard error.
    #[track_caller]
    pub fn failure(self) -> String {
        let orderly = self.code.is_some_and(|code| code != 0) && !self.stderr.contains("panicked");
        assert!(orderly, "expected a clean failure of {self:?}");
        self.stderr
    }

    /// For polling with `eventually`.
    pub fn result(self) -> Result<String, Self> {
        if self.succeeded() { Ok(self.stdout) } else { Err(self) }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, code, stdout, stderr, .. } = self;
        write!(f, "`{command}` exited with {code:?}\n-- stdout\n{stdout}\n-- stderr\n{stderr}")
    }
}
