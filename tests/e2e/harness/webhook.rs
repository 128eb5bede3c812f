//! A TLS server for the API server to call.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

use super::{ControlPlane, wait::PATIENCE};

/// An admission and conversion webhook that agrees to everything. It closes each connection after
/// one answer, so every call is a full handshake against the `caBundle` of that moment.
pub struct Webhook {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    identity: Box<dyn Fn() -> (String, String) + Send + Sync>,
    replacement: Mutex<Option<(String, String)>>,
    calls: AtomicUsize,
    stopped: AtomicBool,
}

impl Webhook {
    /// Serves this chain and key on the cluster IP and first port of the Service `NAMESPACE/NAME`.
    /// Give the Service a port above 1023, such as 9443.
    pub fn start(plane: &ControlPlane, service: &str, chain_pem: &str, key_pem: &str) -> Self {
        let identity = (chain_pem.to_owned(), key_pem.to_owned());
        Self::reloading(plane, service, move || identity.clone())
    }

    /// As [`Webhook::start`], but asks for the chain and the key at every connection.
    pub fn reloading(
        plane: &ControlPlane,
        service: &str,
        identity: impl Fn() -> (String, String) + Send + Sync + 'static,
    ) -> Self {
        let spec = &plane.get("Service", service)["spec"];
        let ip: IpAddr = spec["clusterIP"].as_str().unwrap().parse().unwrap();
        assert!(ip.is_loopback());
        let address = SocketAddr::new(ip, spec["ports"][0]["port"].as_u64().unwrap() as u16);
        let listener = TcpListener::bind(address).unwrap();
        let shared = Arc::new(Shared {
            identity: Box::new(identity),
            replacement: Mutex::default(),
            calls: AtomicUsize::default(),
            stopped: AtomicBool::default(),
        });
        let webhook = Self { address, shared: shared.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.stopped.load(SeqCst))
            {
                let shared = shared.clone();
                // A failed handshake is the caller's to report.
                thread::spawn(move || shared.answer(stream).ok());
            }
        });
        webhook
    }

    /// Serves another chain and key from now on.
    pub fn serve(&self, chain_pem: &str, key_pem: &str) {
        *self.shared.replacement.lock().unwrap() = Some((chain_pem.into(), key_pem.into()));
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many requests have come through a completed handshake.
    pub fn calls(&self) -> usize {
        self.shared.calls.load(SeqCst)
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
        // Wakes the accepting thread.
        TcpStream::connect(self.address).ok();
    }
}

impl Shared {
    fn answer(&self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut stream = StreamOwned::new(ServerConnection::new(self.tls()).unwrap(), stream);
        let review: Value = serde_json::from_slice(&read_body(&mut stream)?).unwrap_or_default();
        self.calls.fetch_add(1, SeqCst);
        let body = agree(&review).to_string();
        let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
        let response = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(response.as_bytes())?;
        stream.conn.send_close_notify();
        stream.flush()
    }

    fn tls(&self) -> Arc<ServerConfig> {
        let replacement = self.replacement.lock().unwrap().clone();
        let (chain, key) = replacement.unwrap_or_else(&self.identity);
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).map(Result::unwrap).collect();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        Arc::new(config.with_no_client_auth().with_single_cert(chain, key).unwrap())
    }
}

fn read_body(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut reader = BufReader::new(stream);
    let mut length = 0;
    loop {
        let line = reader.by_ref().lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
        if line.is_empty() {
            let mut body = vec![0; length];
            return reader.read_exact(&mut body).map(|()| body);
        }
        if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().unwrap();
        }
    }
}

fn agree(review: &Value) -> Value {
    let request = &review["request"];
    let response = if review["kind"] == "ConversionReview" {
        let mut objects = request["objects"].as_array().cloned().unwrap_or_default();
        for object in &mut objects {
            object["apiVersion"] = request["desiredAPIVersion"].clone();
        }
        json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects})
    } else {
        json!({"uid": request["uid"], "allowed": true})
    };
    json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
}
