//! The program in the test pods. With no argument it is a webhook that serves `/tls`. With a host
//! it calls that host without end, trusting `SSL_CERT_FILE`, and prints a line for each call. With
//! `MUTUAL` set, the client presents `/tls` too, and the server demands that.

use std::{
    env,
    error::Error,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    crypto::aws_lc_rs::default_provider, server::WebPkiClientVerifier,
};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    if let Some(host) = env::args().nth(1) {
        loop {
            match call(&host) {
                Ok(fingerprint) => println!("ok {fingerprint}"),
                Err(error) => println!("FAILED {error}"),
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
    let patience = env::var("RELOAD_SECONDS").map_or(Ok(0), |seconds| seconds.parse())?;
    let (mut config, mut loaded) = (load()?, Instant::now());
    for stream in TcpListener::bind("0.0.0.0:8443")?.incoming().flatten() {
        // The kubelet may take a version away while it is being read.
        if loaded.elapsed().as_secs() >= patience
            && let Ok(new) = load().or_else(|_| load())
        {
            (config, loaded) = (new, Instant::now());
        }
        let config = config.clone();
        thread::spawn(|| answer(config, stream).unwrap_or_else(|error| println!("{error}")));
    }
    Ok(())
}

fn load() -> Result<Arc<ServerConfig>> {
    let provider = Arc::new(default_provider());
    let clients = match env::var_os("MUTUAL") {
        Some(_) => WebPkiClientVerifier::builder_with_provider(roots()?.into(), provider.clone())
            .build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let (chain, key) = identity()?;
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_client_cert_verifier(clients).with_single_cert(chain, key)?))
}

fn identity() -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let version = fs::canonicalize("/tls/..data")?;
    let chain = CertificateDer::pem_file_iter(version.join("tls.crt"))?.flatten().collect();
    Ok((chain, PrivateKeyDer::from_pem_file(version.join("tls.key"))?))
}

fn roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_file_iter(env::var("SSL_CERT_FILE")?)?.flatten(),
    );
    Ok(roots)
}

/// Closes the connection after one answer, so that every call is a handshake.
fn answer(config: Arc<ServerConfig>, stream: TcpStream) -> Result<()> {
    let mut tls = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, stream));
    if tls.fill_buf()?.is_empty() {
        return Ok(());
    }

    let mut length = 0;
    for line in tls.by_ref().lines().map_while(|line| line.ok()).take_while(|it| !it.is_empty()) {
        if let Some(number) = line.strip_prefix("Content-Length: ") {
            length = number.parse()?;
        }
    }
    let review: Value = serde_json::from_reader(tls.by_ref().take(length)).unwrap_or_default();
    let body = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": review["request"]["uid"], "allowed": true, "warnings": ["reviewed"]},
    });
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(tls.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.to_string().len())?;
    Ok(tls.get_mut().flush()?)
}

/// Gives the end of the server's certificate, which tells one from another.
fn call(host: &str) -> Result<String> {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots()?);
    let config = match env::var_os("MUTUAL") {
        Some(_) => {
            let (chain, key) = identity().or_else(|_| identity())?;
            builder.with_client_auth_cert(chain, key)?
        }
        None => builder.with_no_client_auth(),
    };
    let connection = ClientConnection::new(Arc::new(config), host.to_owned().try_into()?)?;
    let mut tls = StreamOwned::new(connection, TcpStream::connect((host, 443))?);
    write!(tls, "GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")?;
    tls.read_exact(&mut [0; 12])?;
    let leaf = tls.conn.peer_certificates().and_then(<[_]>::first).ok_or("no certificate")?;
    Ok(hex::encode(leaf.last_chunk::<8>().ok_or("no signature")?))
}
