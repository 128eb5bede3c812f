//! Bringing your own CA: a rotation whose next authority is given.

use futures::{StreamExt, TryStreamExt, future};
use jiff::Timestamp;
use zeroize::Zeroizing;

use super::{
    Ca, Error, Rotation, Sample, Session, Settings, audit::event, rotate::hurry, state::Amended,
    status::describe_exception,
};
use crate::{
    pki::{Certificate, Crl, CrlError, ImportError, Imported, read_roots},
    policy::{Caller, Role},
    rotation::{Authorities, Authority, Need},
    store::{AuditEvent, Record},
};

pub struct Import {
    pub certificates: Zeroizing<String>,
    pub key: Zeroizing<String>,
    pub crls: Vec<Crl>,
    pub allow_dropped_root: bool,
    pub trust_only: bool,
    pub request_id: String,
    pub force: bool,
    pub dry_run: bool,
}

impl Import {
    /// `ours` with the dropped ones among `cas` allowed again, if that was asked for.
    fn except(
        &self,
        ours: &Authorities,
        cas: &[Certificate],
        caller: &Caller,
        events: &mut Vec<AuditEvent>,
        now: Timestamp,
    ) -> Result<Authorities, Error> {
        if !self.allow_dropped_root {
            return Ok(ours.clone());
        }
        let next = ours.allow_again(cas, &self.crls, now)?;
        let keys = next.exceptions.iter().skip(ours.exceptions.len()).flat_map(|it| &it.keys);
        events
            .extend(keys.map(|key| event(caller, "import", key, "a dropped key is allowed again")));
        Ok(next)
    }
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
        if !request.crls.is_empty() && !request.allow_dropped_root {
            return Err(Error::invalid(
                "crl_pem",
                "a trust-only root signs no CRL here, so none is kept",
            ));
        }
        let unfit = request.crls.iter().find_map(|crl| crl.check_among(roots.iter()).err());
        unfit.map_or(Ok(()), |error| Err(Error::invalid("crl_pem", error)))?;
        let amended = self.amend(request.dry_run, |ours, events, now| {
            let next = request.except(ours, &roots, caller, events, now)?.trust(&roots, now)?;
            let added = next.list.iter().filter(|new| new.prepared_generation > ours.generation);
            events.extend(added.map(|added| event(caller, "import", added.id, "trust-only")));
            Ok(next)
        });
        let amended = amended.await?;
        let (warnings, mut authorities) =
            (Vec::from_iter(new_exception(&amended)), amended.after.list);
        authorities.retain(|held| {
            !held.has_ended() && held.anchors.iter().any(|root| roots.contains(root))
        });
        Ok(ImportOutcome { rotation: None, warnings, authorities })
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
        let crl_warning = check_crls(&signer, &request.crls, "--crl");
        let crl_warning = crl_warning.map_err(|error| Error::invalid("crl_pem", error))?;
        let has_crl = |known: &Authority| *known.inherited != Default::default();
        warnings.extend(
            crl_warning.filter(|_| !self.state().authorities.find(id).is_some_and(has_crl)),
        );
        let path: Vec<_> = signer.path().cloned().collect();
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
                None => {
                    let allowing = request.except(ours, &path, caller, events, now)?;
                    allowing.prepare(signer.clone(), *force, now)?
                }
            }
            .trust(&imported.others, now)?;
            next.inherit(id, &request.crls)?;
            next.remember(id, request_id)?;
            events.push(event(caller, "import", id, signer.certificate.subject()));
            hurry(next, id, *force, caller, events, now)
        });
        let amended = amended.await?;
        warnings.extend(new_exception(&amended));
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
            let kept = stranded(Box::new(self.is_kept_fresh().await?)).await?;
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

fn new_exception(Amended { before, after }: &Amended) -> Option<String> {
    describe_exception(after.exceptions.get(before.authorities.exceptions.len())?, Timestamp::now())
}

/// Refuses CRLs of strangers, and warns if none is the signer's own.
pub(super) fn check_crls(
    signer: &Authority,
    crls: &[Crl],
    flag: &str,
) -> Result<Option<String>, CrlError> {
    crls.iter().try_for_each(|crl| crl.check_among(signer.path()))?;
    let has_own = crls.iter().any(|crl| crl.is_signed_by(&signer.certificate));
    Ok((!has_own && signer.certificate.signs_crls()).then(|| {
        format!(
            "no CRL of this CA was given, so its CRLs from here will not list what it revoked \
             before: if it has ever revoked anything, give its last CRL with {flag}"
        )
    }))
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
