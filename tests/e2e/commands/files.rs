//! Files as people save them.

use super::{cli, json, openssl, read, says, write};
use crate::harness::{Run, Service};

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let service = Service::start(&[]);
    let serial = json(&service, "issue web.shop.svc --out tls")["certificate"]["serial"].clone();
    let savings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.replace('\n', " \r\n").into(),
        |text| format!("\u{feff}{}", text.trim_end()).into(),
        |text| format!("\n{text}\n\n").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in savings {
        write(&service, "token", save(&read(&service, "service-ca-data/admin.token")));
        write(&service, "roots", save(&service.bundle()));
        write(&service, "leaf", save(&read(&service, "tls/tls.crt")));
        let shown = json(&service, "show leaf --token-file token --ca-file roots");
        assert_eq!(shown["certificate"]["serial"], serial);
    }
    openssl(&service, "x509 -in tls/tls.crt -outform der -out leaf.der").ok();
    assert_eq!(json(&service, "show leaf.der")["certificate"]["serial"], serial);

    // This connects three times, and a pipe can be read once.
    let mut piped = service.command(&["rotate", "--compromised", "--dry-run", "--token-file", "-"]);
    piped.feed(service.admin_token()).ok();

    write(&service, "token", format!("token: {}", service.admin_token()));
    let refusal = cli(&service, "status --token-file token").failure();
    says(&refusal, "one token and nothing else");
    assert!(!refusal.contains(&service.admin_token()));
    write(&service, "huge", vec![b'a'; 2 << 20]);
    says(cli(&service, "bundle --ca-file huge").failure(), "larger than 1 MiB");
}
