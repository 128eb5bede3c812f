//! A DNS server for dns-01 challenges. It answers from memory, so that it limits no CA.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use hickory_resolver::proto::{
    op::Message,
    rr::{RData, Record, rdata::TXT},
};
use parking_lot::Mutex;
use tokio::net::UdpSocket;

#[derive(Clone)]
pub struct Dns {
    pub address: SocketAddr,
    texts: Arc<Mutex<HashMap<String, String>>>,
}

impl Dns {
    pub async fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let dns = Self { address: socket.local_addr().unwrap(), texts: Arc::default() };
        let (texts, mut buffer) = (dns.texts.clone(), [0; 1500]);
        tokio::spawn(async move {
            while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
                let question = Message::from_vec(&buffer[..length]).unwrap();
                let mut answer = Message::response(question.metadata.id, question.metadata.op_code);
                answer.metadata.recursion_available = true;
                for query in question.queries {
                    if let Some(text) = texts.lock().get(&query.name().to_ascii().to_lowercase()) {
                        let text = RData::TXT(TXT::try_new([text.as_bytes()].into_iter()).unwrap());
                        answer.add_answer(Record::from_rdata(query.name().clone(), 0, text));
                    }
                    answer.add_query(query);
                }
                socket.send_to(&answer.to_vec().unwrap(), peer).await.unwrap();
            }
        });
        dns
    }

    pub fn publish(&self, name: &str, text: String) {
        self.texts.lock().insert(format!("_acme-challenge.{name}."), text);
    }
}
