//! A parent files its children's keys for JWTs, and so hands them to every other CA.

use std::{cmp::Reverse, time::Duration};

use tokio::time::sleep;

use super::Children;
use crate::{
    ca::{
        Error,
        roots::{Edit, Rotations},
    },
    pki::PublicKey,
    policy::{Caller, Principal},
    rotation::JwtKeys,
};

/// Each new set of keys goes to every agent of every CA, so those that come together share one.
const PACE: Duration = Duration::from_secs(1);

impl Children {
    /// Keeps them published, for ever.
    pub(in crate::ca) async fn run(&self) {
        let Rotations { editor, settings, .. } = &self.rotations;
        if settings.has_parent {
            return;
        }
        loop {
            if editor.cache.is_working() {
                // A failed store is reported already.
                let _ = self.publish_jwt_keys(false).await;
            }
            sleep(PACE).await;
        }
    }

    /// With `always`, the authorities get a new version even if no key has come or gone.
    pub(in crate::ca) async fn publish_jwt_keys(&self, always: bool) -> Result<(), Error> {
        let editor = &self.rotations.editor;
        self.roster.reread().await?;
        if !always && *editor.cache.state().authorities.family.jwt_keys == self.jwt_keys() {
            return Ok(());
        }
        let actor = Caller::system(Principal::Rotation);
        let edited = editor.apply(Edit::by(&actor), |ours, draft| {
            draft.next.family.jwt_keys = self.jwt_keys().into();
            draft.is_bookkeeping = always || draft.next.family != ours.family;
            Ok(())
        });
        edited.await.map(drop)
    }

    /// Under the domain in each child's token. Should two claim one, the older token has it.
    fn jwt_keys(&self) -> JwtKeys {
        let own = self.rotations.settings.policy.trust_domain.as_ref().map(|it| it.as_str());
        let mut claims = Vec::new();
        self.roster.visit(|token, child| {
            let parse = |key: &String| PublicKey::parse(&hex::decode(key).ok()?);
            let keys = Vec::from_iter(child.jwt_keys.iter().filter_map(parse));
            let domain = token.trust_domain().filter(|it| Some(it.as_str()) != own);
            claims.extend(domain.map(|domain| (token.created_at, domain, keys)));
        });
        claims.sort_by_key(|(created_at, ..)| Reverse(*created_at));
        claims.into_iter().map(|(_, domain, keys)| (domain, keys)).collect()
    }
}
