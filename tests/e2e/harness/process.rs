//! A program that runs beside a test.

use std::{
    fs, io,
    net::TcpListener,
    process::{self, Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{eventually, tool::describe};

/// A running program. Dropping it kills it, and prints the end of its log if the test is failing.
pub struct Process {
    command: String,
    child: Mutex<Child>,
    log: NamedTempFile,
}

impl Process {
    /// Starts a command made by `tool` or `binary`. Both its outputs go to the log.
    pub fn spawn(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = log.reopen().unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let description = describe(&command);
        let (reply, child) = mpsc::channel();
        PARENT.send((command, reply)).unwrap();
        let child = child.recv().unwrap().unwrap_or_else(|error| panic!("{description}: {error}"));
        Self { command: description, child: Mutex::new(child), log }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// All that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    /// How it ended, if it has.
    pub fn exited(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        eventually(&format!("the end of `{}`", self.command), || self.exited())
    }

    /// Polls like `eventually`, but fails at once if the program ends.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
        let outcome = eventually(what, || {
            let exited = self.exited();
            check().map(Ok).or(exited.map(Err))
        });
        match outcome {
            Ok(value) => value,
            Err(status) => panic!("`{}` ended ({status}) before: {what}", self.command),
        }
    }

    /// Sends a signal, unless it has ended: its id may be another's by then.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.child.lock().unwrap().wait().unwrap();
    }

    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let shown = if self.command.contains("service-ca") { 80 } else { 8 };
            let end = last_lines(&self.log(), shown);
            eprintln!("---- the end of the log of `{:.200}`\n{end}", self.command);
        }
    }
}

pub fn last_lines(log: &str, count: usize) -> String {
    let lines = Vec::from_iter(log.lines());
    lines[lines.len().saturating_sub(count)..].join("\n")
}

type Order = (Command, mpsc::Sender<io::Result<Child>>);

/// The death signal follows the thread that started a child, so one that never ends starts them all.
static PARENT: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
    let (sender, orders) = mpsc::channel::<Order>();
    thread::spawn(move || {
        for (mut command, reply) in orders {
            reply.send(command.spawn()).unwrap();
        }
    });
    sender
});

/// A loopback port for a server that cannot bind port 0. It lies below the kernel's ephemeral
/// range, so no connection takes it while the server starts or restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || (process::id() % 200 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
    let mut ports = (0..20_000).map(|_| 12_000 + next() as u16);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}
