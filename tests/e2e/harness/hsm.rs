//! A SoftHSM token.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Run, ServiceBuilder, tool};

/// The token `ca`, with its settings and its PIN in a folder.
pub struct Hsm {
    pub dir: PathBuf,
}

impl Hsm {
    pub const PIN: &str = "pin-of-the-test";

    pub fn create(dir: &Path) -> Self {
        let hsm = Self { dir: dir.into() };
        fs::create_dir(dir.join("tokens")).unwrap();
        fs::write(hsm.settings(), format!("directories.tokendir = {}/tokens\n", dir.display()))
            .unwrap();
        fs::write(dir.join("pin"), format!("{}\r\n", Self::PIN)).unwrap();
        let mut init = hsm.command("softhsm2-util");
        init.args([
            "--init-token",
            "--free",
            "--label",
            "ca",
            "--so-pin",
            "officer",
            "--pin",
            Self::PIN,
        ])
        .run()
        .ok();
        hsm
    }

    /// Where tests/tools.sh has unpacked it, or else where Debian installs it.
    pub fn module() -> PathBuf {
        const PATH: &str = "usr/lib/softhsm/libsofthsm2.so";
        let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/debian").join(PATH);
        if unpacked.exists() { unpacked } else { Path::new("/").join(PATH) }
    }

    pub fn settings(&self) -> PathBuf {
        self.dir.join("softhsm2.conf")
    }

    pub fn flags(&self) -> [String; 2] {
        [
            format!("--pkcs11=pkcs11:token=ca?module-path={}", Self::module().display()),
            format!("--pkcs11-pin-file={}/pin", self.dir.display()),
        ]
    }

    pub fn attach(&self, service: ServiceBuilder) -> ServiceBuilder {
        service.args(self.flags()).env("SOFTHSM2_CONF", self.settings())
    }

    /// SoftHSM's own tool, or OpenSC's, which is then logged in.
    pub fn command(&self, program: &str) -> Command {
        let mut command = tool(program);
        command.env("SOFTHSM2_CONF", self.settings()).arg("--module").arg(Self::module());
        if program == "pkcs11-tool" {
            command.args(["--token-label", "ca", "--login", "--pin", Self::PIN]);
        }
        command
    }
}
