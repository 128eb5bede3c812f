//! Tells the files' reader that they have changed.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use tokio::{process::Command, sync::Notify, time::timeout};

use super::folder::Folder;
use crate::client::source::Source;

#[derive(clap::Args)]
pub struct ReloadArgs {
    /// Run this command with /bin/sh whenever the files change
    #[arg(long, value_name = "COMMAND", conflicts_with = "pid_file")]
    exec: Option<String>,
    /// Send this signal whenever the files change: HUP, INT, QUIT, TERM, USR1, USR2 or WINCH
    #[arg(long, requires = "pid_file", value_parser = signal)]
    signal: Option<Signal>,
    /// The file with the ID of the process to signal. It is read again before each signal
    #[arg(long, value_name = "FILE", requires = "signal")]
    pid_file: Option<PathBuf>,
}

/// A command that hangs must not keep the next certificate from being loaded.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

impl ReloadArgs {
    /// Announces every version until that succeeds: a missed reload ends in an expired certificate.
    pub async fn follow(&self, folder: &Folder, stored: &Notify) {
        let mut retry = FIRST_RETRY;
        loop {
            if let Err(error) = self.settle(folder).await {
                tracing::warn!(error = format!("{error:#}"), "the reload failed: trying again");
                let _ = timeout(retry, stored.notified()).await;
                retry = LONGEST_RETRY.min(retry * 2);
            } else {
                retry = FIRST_RETRY;
                stored.notified().await;
            }
        }
    }

    /// Whether the pid file is missing, or names a process that is.
    pub async fn finds_no_process(&self) -> bool {
        let Some(path) = &self.pid_file else { return false };
        let found = tokio::fs::read_to_string(path).await.ok().and_then(|text| pid(&text));
        !path.exists()
            || found.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
    }

    /// Announces the folder's version, unless that is done.
    pub async fn settle(&self, folder: &Folder) -> Result<()> {
        let Some(version) = folder.unannounced() else { return Ok(()) };
        if let Some(command) = &self.exec {
            execute(command).await?;
            tracing::info!("ran the command");
        }
        if let (Some(signal), Some(path)) = (self.signal, &self.pid_file) {
            let source = Source::new("pid file", path);
            let pid = pid(&source.read_text().await?)
                .ok_or_else(|| source.unusable("its first line is not a process id"))?;
            let number = pid.as_raw_nonzero();
            kill_process(pid, signal).with_context(|| format!("cannot signal process {number}"))?;
            tracing::info!(pid = number, "sent the signal");
        }
        version.clear();
        Ok(())
    }
}

async fn execute(command: &str) -> Result<()> {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).stdin(Stdio::null()).process_group(0);
    let mut child = shell.spawn().context("cannot run /bin/sh; --signal needs no shell")?;
    let Ok(status) = timeout(COMMAND_TIMEOUT, child.wait()).await else {
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process_group(group, Signal::KILL)?;
        }
        child.wait().await?;
        anyhow::bail!("--exec was killed after {COMMAND_TIMEOUT:?}");
    };
    let status = status?;
    ensure!(status.success(), "--exec ended with {status}");
    Ok(())
}

/// Only the first line counts, as in PostgreSQL's file. Zero and below would mean many processes.
fn pid(text: &str) -> Option<Pid> {
    let number = text.trim_start().lines().next()?.trim().parse().ok();
    Pid::from_raw(number.filter(|number| *number > 0)?)
}

fn signal(name: &str) -> Result<Signal, &'static str> {
    Ok(match name.to_ascii_uppercase().trim_start_matches("SIG") {
        "HUP" => Signal::HUP,
        "INT" => Signal::INT,
        "QUIT" => Signal::QUIT,
        "TERM" => Signal::TERM,
        "USR1" => Signal::USR1,
        "USR2" => Signal::USR2,
        "WINCH" => Signal::WINCH,
        _ => return Err("expected HUP, INT, QUIT, TERM, USR1, USR2 or WINCH"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_file_names_exactly_one_process() {
        for text in ["42", " 42 \r\n", "\n42\n/var/lib/postgresql\n"] {
            assert_eq!(pid(text), Pid::from_raw(42), "{text:?}");
        }
        for text in ["", "0", "-1", "42 43", "nginx", "99999999999"] {
            assert_eq!(pid(text), None, "{text:?}");
        }
    }
}
