//! Bringing your own CA: a rotation whose next authority is given.

use futures::{StreamExt, TryStreamExt, future};
use jiff::Timestamp;
use zeroize::Zeroizing;

use super::{Ca, Error, Rotation, Sample, Session, Settings, audit::event, rotate::hurry};
use crate::{
    pki::{ImportError, Imported, read_roots},
    policy::{Caller, Role},
    rotation::{Authority, Need},
    store::Record,
};

pub struct Import {
    pub certificates: Zeroizing<String>,
    pub key: Zeroizing<String>,
    pub trust_only: bool,
    pub request_id: String,
    pub force: bool,
    pub dry_run: bool,
}

pub struct ImportOutcome {
    /// Absent for trust-only roots.
    pub rotation: Option<Rotation>,
    pub warnings: Vec<String>,
    pub authorities: Vec<Authority>,
}

impl Ca {
    pub async fn import(&self, session: &Session, request: Import) -> Result<ImportOutcome, Error> {
        self.require(session, Role::Admin, "import").await?;
        let outcome = async {
            self.may_change(&request.request_id)?;
            if request.trust_only {
                self.import_roots(&session.caller, &request).await
            } else {
                self.import_signer(&session.caller, &request).await
            }
        };
        self.audited(session, "import", "", outcome.await).await
    }

    async fn import_roots(
        &self,
        caller: &Caller,
        request: &Import,
    ) -> Result<ImportOutcome, Error> {
        if !request.key.trim().is_empty() {
            return Err(Error::invalid("private_key_pem", "a trust-only root takes no key"));
        }
        let roots = read_roots(request.certificates.as_bytes(), Timestamp::now())
            .map_err(refusal)?
            .concat();
        let amended = self.amend(request.dry_run, |ours, events, now| {
            let next = ours.trust(&roots, now)?;
            let added = next.list.iter().filter(|new| new.prepared_generation > ours.generation);
            events.extend(added.map(|added| event(caller, "import", added.id, "trust-only")));
            Ok(next)
        });
        let mut authorities = amended.await?.after.list;
        authorities.retain(|held| {
            !held.has_ended() && held.anchors.iter().any(|root| roots.contains(root))
        });
        Ok(ImportOutcome { rotation: None, warnings: Vec::new(), authorities })
    }

    async fn import_signer(
        &self,
        caller: &Caller,
        request: &Import,
    ) -> Result<ImportOutcome, Error> {
        let Import { certificates, key, request_id, force, dry_run, .. } = request;
        let key = Some(key.as_bytes()).filter(|key| !key.trim_ascii().is_empty());
        let imported =
            Imported::read(certificates.as_bytes(), key, Timestamp::now()).map_err(refusal)?;
        let signer = Authority::imported(&imported, Timestamp::now());
        let id = signer.id;
        let mut warnings = imported.warnings.clone();
        warnings.extend(check_endpoint(&signer, self.settings())?);
        if !signer.is_intermediate() && signer.rotate_at() <= Timestamp::now() {
            warnings.push(
                "less than a tenth of its life is left: a new root will follow at once".into(),
            );
        }
        warnings.extend(self.check_holders(&signer, *force || *dry_run).await?);
        let amended = self.amend(*dry_run, |ours, events, now| {
            let mut next = match ours.requested(request_id) {
                Some(earlier) if earlier.id == id => {
                    return hurry(ours.clone(), id, *force, caller, events, now);
                }
                Some(other) => {
                    return Err(Error::invalid(
                        "request_id",
                        format!("it was used for {}", other.id),
                    ));
                }
                None if ours.active().id == id => ours.recertify(signer.clone())?,
                None if ours.prepared().is_some_and(|prepared| prepared.id == id) => ours.clone(),
                None => ours.prepare(signer.clone(), *force, now)?,
            }
            .trust(&imported.others, now)?;
            next.remember(id, request_id)?;
            events.push(event(caller, "import", id, signer.certificate.subject()));
            hurry(next, id, *force, caller, events, now)
        });
        let amended = amended.await?;
        let rotation = self.rotation_after(&amended, id, *dry_run).await?;
        let mut authorities = amended.after.list;
        authorities.retain(|held| held.id == id || imported.others.contains(&held.certificate));
        Ok(ImportOutcome { rotation: Some(rotation), warnings, authorities })
    }

    /// Warns of live certificates that `signer` could not renew. If this service keeps one of them
    /// fresh, nobody else would notice before it expired, so that takes force.
    async fn check_holders(
        &self,
        signer: &Authority,
        forced: bool,
    ) -> Result<Option<String>, Error> {
        let state = self.state();
        let ours = &state.authorities;
        if signer.path().all(|ca| !ca.is_constrained() && ca.allows_client_auth()) {
            return Ok(None);
        }
        let stranded = |among: Box<dyn Fn(&Record) -> bool + Send>| {
            let trusted = ours.list.iter().filter(|held| !held.has_ended());
            let live = self.live(trusted.map(|held| Need::all_of(held.id)).collect());
            let stranded = live.try_filter(move |record| {
                let leaf = &record.certificate;
                let objection = signer.objection(leaf.names(), leaf.client_auth());
                future::ready(objection.is_some() && among(record))
            });
            Sample::of(stranded.boxed(), ours)
        };
        if !forced && ours.find(signer.id).is_none() {
            let kept = stranded(Box::new(self.is_kept_fresh())).await?;
            if kept.count > 0 {
                return Err(Error::Precondition(format!(
                    "this CA may not sign for certificates that Secrets or open streams hold \
                     {kept}. Change their names, or force it"
                )));
            }
        }
        let all = stranded(Box::new(|_| true)).await?;
        Ok((all.count > 0).then(|| format!("this CA cannot renew live certificates {all}")))
    }
}

/// Refuses a CA under which nobody could reach this service, and warns of names that it loses.
pub(super) fn check_endpoint(
    signer: &Authority,
    settings: &Settings,
) -> Result<Option<String>, Error> {
    let names = &settings.endpoint_names;
    match signer.permitted(names) {
        None => Err(Error::invalid(
            "certificate_pem",
            format!(
                "its name constraints permit none of this service's own names ({names}): add one \
                 that they permit with --server-name"
            ),
        )),
        Some(left) if left.len() < names.len() => Ok(Some(format!(
            "its name constraints leave this service only the names {left}, and clients that \
                 use another will fail: add one that they permit with --server-name"
        ))),
        Some(_) => Ok(None),
    }
}

fn refusal(error: ImportError) -> Error {
    Error::invalid(
        if error.is_about_the_key() { "private_key_pem" } else { "certificate_pem" },
        error,
    )
}
