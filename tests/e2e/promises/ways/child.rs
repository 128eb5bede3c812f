//! A child CA that obeys nothing: it signs whatever it is asked, so only its intermediate stops it.

use service_ca::api::{
    SyncSubordinateRequest, SyncSubordinateResponse,
    authority_service_client::AuthorityServiceClient,
};

use super::{
    Ask, Case, Held, WayIn, World,
    grpc::{delete_token, narrow_token},
};
use crate::{api::client::finish, certificates::workshop::Workshop};

pub struct Child {
    token: String,
    secret: String,
}

impl Child {
    pub fn enrol(world: &World, tenant: &str) -> Box<dyn WayIn> {
        let created = world.create_token(tenant, "--role subordinate");
        Box::new(Self { token: tenant.into(), secret: created["secret"].as_str().unwrap().into() })
    }

    fn sync(
        &self,
        world: &World,
        message: SyncSubordinateRequest,
    ) -> Result<SyncSubordinateResponse, String> {
        let mut request = tonic::Request::new(message);
        let bearer = format!("Bearer {}", self.secret).parse().unwrap();
        request.metadata_mut().insert("authorization", bearer);
        let reply = finish(async {
            AuthorityServiceClient::new(world.service.channel()).sync_subordinate(request).await
        });
        reply.map(tonic::Response::into_inner).map_err(|status| status.message().into())
    }

    fn sign(&self, world: &World, ask: &Ask) -> Result<Held, String> {
        let own = Ask::default().csr();
        let reply =
            self.sync(world, SyncSubordinateRequest { csr_pem: own.pem, ..Default::default() })?;
        let bundle_sha256 = crate::harness::sha256_hex(&reply.bundle_pem);
        let generation = reply.generation;
        self.sync(
            world,
            SyncSubordinateRequest { bundle_sha256, generation, ..Default::default() },
        )?;
        let shop = Workshop::new();
        shop.write("child.crt", &reply.certificate_pem);
        shop.write("child.key", own.key);
        shop.write("roots", &reply.bundle_pem);
        let key = Ask::default().csr().key;
        shop.write("leaf.key", &key);
        let sign = |name: &str, issuer: &str, extensions: &str| {
            shop.run(&format!(
                "openssl req -x509 -config /dev/null -subj /O={name} -days 2 -key leaf.key \
                 -CA {issuer}.crt -CAkey {issuer}.key -out {name}.crt {extensions}"
            ))
        };
        let client = if ask.client_use { ",clientAuth" } else { "" };
        let mut extensions = format!(
            "-addext subjectAltName=DNS:{} -addext extendedKeyUsage=serverAuth{client}",
            ask.names[0]
        );
        // A CA is of use only if something verifies below it.
        let issuers = if ask.is_ca {
            extensions += " -addext basicConstraints=CA:TRUE";
            shop.write("below.key", &key);
            sign("below", "child", "-addext basicConstraints=CA:TRUE");
            sign("leaf", "below", &extensions);
            "below.crt child.crt"
        } else {
            sign("leaf", "child", &extensions);
            "child.crt"
        };
        if ask.client_use {
            shop.attempt(
                "openssl verify -purpose sslclient -CAfile roots -untrusted child.crt leaf.crt",
            )?;
        }
        let crosses = reply.cross_paths_pem.iter().rev();
        let crosses =
            crosses.filter_map(|path| path.split_inclusive("END CERTIFICATE-----\n").next());
        let chain = shop.text(&format!("leaf.crt {issuers}")) + &String::from_iter(crosses);
        Ok(Held { chain, key, roots: reply.bundle_pem })
    }
}

impl WayIn for Child {
    fn name(&self, label: &str) -> String {
        format!("{label}.{}.test", self.token)
    }

    fn ask(&mut self, world: &World, ask: &Ask) -> Result<Held, String> {
        self.sign(world, ask)
    }

    fn narrow(&mut self, world: &World) {
        narrow_token(world, &self.token);
    }

    fn delete_owner(&mut self, world: &World) {
        delete_token(world, &self.token);
    }

    /// A child asks again by itself.
    fn kept(&self, world: &World) -> Option<Held> {
        self.sign(world, &Ask::for_name(self.name("web"))).ok()
    }

    fn exemption(&self, case: Case) -> Option<&'static str> {
        match case {
            Case::OwnWords => Some("its token decides all that its intermediate says"),
            Case::Narrowing => Some("an intermediate that it has stays as it is"),
            Case::Forgotten => Some("the status has a finding of its own for a silent child"),
            Case::OccupiedPlace => Some("it keeps its key in its own store"),
            _ => None,
        }
    }
}
