//! Real servers that verify their clients with the bundle and the CRLs that an agent keeps. The
//! benchmark includes this file too.

use std::{
    fs,
    io::{self, Read, Write},
    net::TcpStream,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    ClientConnection, StreamOwned,
    crypto::aws_lc_rs::default_provider,
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tempfile::TempDir;

use super::Database;
use crate::harness::{
    Output, Process, Run, Service, binary, eventually, free_port, last_lines, tool, trusting,
};

const NAME: &str = "verifier.test";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Nginx,
    HAProxy,
    PostgreSQL,
    Java,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Nginx, Self::HAProxy, Self::PostgreSQL, Self::Java];
}

pub struct Verifier {
    pub kind: Kind,
    port: u16,
    ca_file: PathBuf,
    agent: Option<Process>,
    server: Server,
}

enum Server {
    Program(Process, TempDir),
    Database(Database),
}

impl Server {
    fn dir(&self) -> PathBuf {
        match self {
            Self::Program(_, dir) => dir.path().into(),
            Self::Database(database) => database.file(""),
        }
    }
}

impl Verifier {
    pub fn start(kind: Kind, service: &Service) -> Self {
        let token = format!("{kind:?}").to_lowercase();
        let secret = service.cli(&["token", "create", &token, "--allow", NAME]).ok();
        fs::write(service.dir().join(&token), secret).unwrap();
        let agent = |dir: &Path| {
            let mut agent = service.command(&["agent", NAME, "--crls", "--token-file", &token]);
            agent.args(["--format=combined,pkcs12", "--out"]).arg(dir.join("tls"));
            agent.arg(format!("--owner={}", dir.metadata().unwrap().uid()));
            agent
        };
        let write_files = |dir: &Path| drop(agent(dir).arg("--once").run().ok());
        let (server, port) = match kind {
            Kind::PostgreSQL => postgres(write_files),
            _ => program(kind, write_files),
        };
        let mut verifier = Self { kind, port, ca_file: service.ca_file(), agent: None, server };
        let visit = |verifier: &Self| verifier.verdict(&Holder::issue(service.dir()).unwrap());
        // A signal would end a server that does not answer yet.
        let _ = visit(&verifier);
        let dir = verifier.server.dir();
        let mut agent = agent(&dir);
        agent.arg(format!("--exec=cd {} && {}", dir.display(), reload(kind)));
        verifier.agent = Some(Process::spawn(agent));
        eventually(&format!("{kind:?} accepts a client"), || visit(&verifier));
        eventually("a rotation would wait for its agent", || {
            let plan = service.cli(&["rotate", "--dry-run", "--self-signed", "-o", "json"]).ok();
            plan.contains(&format!("the agent {token}"))
        });
        verifier
    }

    /// Why it refuses the client, if it does. A connection that breaks is no verdict.
    pub fn verdict(&self, client: &Holder) -> Result<(), String> {
        eventually(&format!("{:?} answers", self.kind), || match self.exchange(client) {
            Ok(reply) if reply == *b"HTTP/1.1 200" || reply[0] == b'R' => Ok(Ok(())),
            Ok(reply) => Ok(Err(String::from_utf8_lossy(&reply).into())),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(Err(error.to_string())),
            Err(error) => Err(error),
        })
    }

    /// The last lines that the server and its agent have logged.
    pub fn latest_logs(&self) -> String {
        let server = fs::read_to_string(self.server.dir().join("log")).unwrap_or_default();
        let agent = self.agent.as_ref().map(Process::log).unwrap_or_default();
        let [server, agent] = [server, agent].map(|log| last_lines(&log, 12));
        format!("{:?} logged:\n{server}\nIts agent logged:\n{agent}", self.kind)
    }

    /// The start of its reply.
    fn exchange(&self, client: &Holder) -> io::Result<[u8; 12]> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port))?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut request = &b"GET / HTTP/1.0\r\n\r\n"[..];
        if self.kind == Kind::PostgreSQL {
            socket.write_all(b"\0\0\0\x08\x04\xd2\x16\x2f")?;
            socket.read_exact(&mut [0])?;
            request = b"\0\0\0\x23\0\x03\0\0user\0ca\0database\0postgres\0\0";
        }
        let mut config = trusting(&fs::read_to_string(&self.ca_file)?);
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(client.key.clone()));
        let mut tls = ClientConnection::new(config.into(), NAME.try_into().unwrap()).unwrap();
        tls.writer().write_all(request)?;
        let mut reply = [0; 12];
        StreamOwned::new(tls, socket).read_exact(&mut reply)?;
        Ok(reply)
    }
}

impl Drop for Verifier {
    fn drop(&mut self) {
        self.agent = None;
        // nginx's workers would outlive a master that is killed.
        if let Server::Program(master, _) = &self.server {
            master.terminate();
        }
    }
}

/// A client with a certificate.
pub struct Holder {
    key: Arc<CertifiedKey>,
    dir: TempDir,
}

impl Holder {
    /// `beside` is the folder where the service runs.
    pub fn issue(beside: &Path) -> Result<Self, Output> {
        let dir = TempDir::new().unwrap();
        let issue = ["issue", "client.test", "--client-auth", "--out"];
        binary().current_dir(beside).args(issue).arg(dir.path()).run().result()?;
        let chain = CertificateDer::pem_file_iter(dir.path().join("tls.crt")).unwrap().flatten();
        let key = PrivateKeyDer::from_pem_file(dir.path().join("tls.key")).unwrap();
        let key = CertifiedKey::from_der(chain.collect(), key, &default_provider()).unwrap();
        Ok(Self { key: key.into(), dir })
    }

    pub fn file(&self) -> PathBuf {
        self.dir.path().join("tls.crt")
    }

    pub fn revoke(&self, beside: &Path) -> Result<String, Output> {
        binary().current_dir(beside).arg("revoke").arg(self.file()).run().result()
    }
}

fn postgres(write_files: impl Fn(&Path)) -> (Server, u16) {
    let mut database = Database::start();
    write_files(&database.file(""));
    database.put("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 trust clientcert=verify-ca\n");
    database.resume(&[
        "ssl=on",
        "ssl_cert_file=../tls/tls.crt",
        "ssl_key_file=../tls/tls.key",
        "ssl_ca_file=../tls/ca.crt",
        "ssl_crl_file=../tls/crls.pem",
    ]);
    let port = database.url().rsplit([':', '/']).nth(1).unwrap().parse().unwrap();
    (Server::Database(database), port)
}

fn program(kind: Kind, write_files: impl Fn(&Path)) -> (Server, u16) {
    let dir = TempDir::new().unwrap();
    let port = free_port();
    write_files(dir.path());
    let (file, settings, line) = match kind {
        // As root, it would look for a user for its workers.
        Kind::Nginx => {
            ("nginx.conf", NGINX, "unshare --map-user=1 nginx -p . -c nginx.conf -e log")
        }
        Kind::HAProxy => ("haproxy.cfg", HAPROXY, "haproxy -W -db -f haproxy.cfg"),
        _ => {
            ("Server.java", include_str!("Server.java"), "java -XX:TieredStopAtLevel=1 Server.java")
        }
    };
    fs::write(dir.path().join(file), settings.replace("9443", &port.to_string())).unwrap();
    let mut command = tool("sh");
    command.current_dir(&dir).args(["-c", &format!("echo $$ > pid && exec {line} >> log 2>&1")]);
    (Server::Program(Process::spawn(command), dir), port)
}

/// A command that returns once no new connection can meet the old files.
fn reload(kind: Kind) -> String {
    let (signal, pid_file, done) = match kind {
        Kind::Nginx => ("HUP", "pid", "worker process .* exited"),
        Kind::HAProxy => ("USR2", "pid", "Former worker"),
        Kind::PostgreSQL => ("HUP", "data/postmaster.pid", "received SIGHUP"),
        // It reads the files for each connection.
        Kind::Java => return "true".into(),
    };
    let count = format!("$(grep -c '{done}' log)");
    format!(
        "before={count}; pid=$(head -1 {pid_file}) && kill -{signal} $pid && \
         while [ {count} = $before ] && kill -0 $pid; do sleep 0.05; done"
    )
}

const NGINX: &str = "
daemon off;
pid nginx.pid;
error_log log notice;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {
        listen 127.0.0.1:9443 ssl;
        ssl_certificate tls/tls.crt;
        ssl_certificate_key tls/tls.key;
        ssl_client_certificate tls/ca.crt;
        ssl_crl tls/crls.pem;
        ssl_verify_client on;
        ssl_verify_depth 6;
        return 200;
    }
}
";

const HAPROXY: &str = "
global
    maxconn 100
    nbthread 1
    # Or each reload reads the system's roots, for a client that is not used.
    httpclient.ssl.verify none
defaults
    mode http
    timeout client 30s
frontend tls
    bind 127.0.0.1:9443 ssl crt tls/tls-combined.pem ca-file tls/ca.crt crl-file tls/crls.pem verify required
    http-request return status 200
";
