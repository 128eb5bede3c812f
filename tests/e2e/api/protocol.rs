//! What gRPC's own specification asks of a server.

use std::time::Duration;

use service_ca::api::{WatchBundleRequest, trust_service_client::TrustServiceClient};
use tonic::{Code, Request, client::Grpc};
use tonic_prost::ProstCodec;

use crate::harness::Service;

#[tokio::test]
async fn an_unknown_method_is_unimplemented_without_a_credential() {
    let service = Service::start(&[]);
    let mut client = Grpc::new(service.channel());
    for path in ["/serviceca.v1.AdminService/AddedLater", "/other.Service/Method"] {
        client.ready().await.unwrap();
        let codec = ProstCodec::<(), ()>::default();
        let answer = client.unary(Request::new(()), path.parse().unwrap(), codec).await;
        assert_eq!(answer.unwrap_err().code(), Code::Unimplemented, "{path}");
    }
}

#[tokio::test]
async fn a_stream_ends_at_its_deadline() {
    let service = Service::start(&[]);
    // tonic's client only sends the deadline of a stream that has begun, and does not enforce it.
    let mut request = Request::new(WatchBundleRequest {});
    request.set_timeout(Duration::from_secs(5));
    let mut client = TrustServiceClient::new(service.channel());
    let mut stream = client.watch_bundle(request).await.unwrap().into_inner();
    stream.message().await.unwrap().unwrap();
    let end = tokio::time::timeout(Duration::from_secs(120), stream.message()).await.unwrap();
    assert_eq!(end.unwrap_err().code(), Code::DeadlineExceeded);
}

#[test]
fn the_key_exchange_is_post_quantum() {
    let service = Service::start(&[]);
    let config = crate::harness::trusting(&service.bundle());
    let name = "localhost".try_into().unwrap();
    let mut tls = rustls::ClientConnection::new(config.into(), name).unwrap();
    tls.complete_io(&mut std::net::TcpStream::connect(service.address()).unwrap()).unwrap();
    let group = tls.negotiated_key_exchange_group().unwrap().name();
    assert_eq!(group, rustls::NamedGroup::X25519MLKEM768);
}
