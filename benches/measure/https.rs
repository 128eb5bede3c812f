//! A lean HTTPS client, so that the load's core is never what limits a peer.

use std::{net::SocketAddr, sync::Arc};

use axum::body::{Body, to_bytes};
use http::{Method, Request, Response, header};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// A server on loopback, and how to be let in.
#[derive(Clone)]
pub struct Origin {
    pub address: SocketAddr,
    pub root_pem: String,
    pub token: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

pub struct Connection {
    origin: Origin,
    sender: Sender,
}

enum Sender {
    Http1(http1::SendRequest<String>),
    Http2(http2::SendRequest<String>),
}

impl Origin {
    pub async fn connect(&self, protocol: Protocol) -> Connection {
        let mut tls = crate::harness::trusting(&self.root_pem);
        tls.alpn_protocols.extend((protocol == Protocol::Http2).then(|| b"h2".to_vec()));
        let tcp = TcpStream::connect(self.address).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        let stream = TlsConnector::from(Arc::new(tls)).connect(self.address.ip().into(), tcp).await;
        let stream = TokioIo::new(stream.unwrap());
        let sender = match protocol {
            Protocol::Http1 => {
                let (sender, connection) = http1::handshake(stream).await.unwrap();
                tokio::spawn(connection);
                Sender::Http1(sender)
            }
            Protocol::Http2 => {
                let handshake = http2::handshake(TokioExecutor::new(), stream);
                let (sender, connection) = handshake.await.unwrap();
                tokio::spawn(connection);
                Sender::Http2(sender)
            }
        };
        Connection { origin: self.clone(), sender }
    }

    /// Room for so many calls at once: a connection each in HTTP/1.1, and a shared one in HTTP/2.
    pub async fn connect_many(&self, protocol: Protocol, calls: usize) -> Vec<Connection> {
        let mut all = vec![self.connect(protocol).await];
        while all.len() < calls {
            all.push(match &all[0].sender {
                Sender::Http1(_) => self.connect(protocol).await,
                Sender::Http2(shared) => {
                    Connection { origin: self.clone(), sender: Sender::Http2(shared.clone()) }
                }
            });
        }
        all
    }
}

impl Connection {
    /// A call that must succeed. An empty answer is null, and a `PATCH` is a merge patch.
    pub async fn call(&mut self, method: Method, path: &str, body: &Value) -> Value {
        let kind = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (head, body) = self.send(method, path, kind, body).await.into_parts();
        let answer = to_bytes(body, usize::MAX).await.unwrap();
        assert!(head.status.is_success(), "{path}: {answer:?}");
        if answer.is_empty() { Value::Null } else { serde_json::from_slice(&answer).unwrap() }
    }

    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        kind: &str,
        body: String,
    ) -> Response<Body> {
        let Origin { address, token, .. } = &self.origin;
        let mut request = Request::builder().method(method).header(header::CONTENT_TYPE, kind);
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                let request = request.uri(path).header(header::HOST, address.to_string());
                sender.ready().await.unwrap();
                sender.send_request(request.body(body).unwrap()).await
            }
            Sender::Http2(sender) => {
                let request = request.uri(format!("https://{address}{path}"));
                sender.send_request(request.body(body).unwrap()).await
            }
        };
        response.unwrap().map(Body::new)
    }
}
