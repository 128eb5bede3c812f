//! The gRPC package `serviceca.v1` as it was first released: plain structs, clients and servers.
//!
//! These types never change, so a program may list all their fields. They work with every later
//! server. For the fields and methods that came later, use [`api`](crate::api).

include!(concat!(env!("OUT_DIR"), "/frozen/serviceca.v1.rs"));

#[cfg(test)]
mod tests {
    /// The hash is that of the code which commit 8885be7 generates.
    #[test]
    fn the_code_is_as_released_but_for_its_comments() {
        let code = include_str!(concat!(env!("OUT_DIR"), "/frozen/serviceca.v1.rs"));
        let lines = code.lines().map(str::trim).filter(|line| !line.starts_with("//"));
        let hash = crate::pki::sha256(lines.collect::<String>().as_bytes());
        assert_eq!(
            hex::encode(hash),
            "48fb0e1bf1a6c3a5d8e7f65ab4c444cb3fd90ca3ed4a7f6dc417f885939b3817"
        );
    }
}
