//! Hands each part what it uses, and nothing more.

use std::sync::Arc;

use super::{
    AdminToken, Admission, Authenticator, Clock, Counters, Documents, Error, Founding, Load,
    Owners, Renewals, Reports, Settings, StateCache,
    admission::{Pool, Shares, TokenSecrets},
    audit::Audit,
    family::{Children, Follower, Roster},
    issuing::{Issuance, KeyGenerator},
    journal::Journal,
    machines::{JoinSecrets, Ledger, MachineKeys, Machines},
    oidc::Jwts,
    records::{lookups::Lookups, retention, subordinates::Subordinates},
    revocation::{CrlSets, Crls, Keepers, Responder, Revocations},
    roots::{Driver, Editor, Guard, Planner, Rotations},
    signing::Signing,
    state::Repair,
    status::Monitor,
    storage::{backup::Backups, schedule::Scheduler},
    tokens::Tokens,
};
use crate::{keys::Signer, pki::SealKey, store::Store};

/// A database does not tell how much room it has. One payer can have half of this, which is about
/// a million certificates.
const DATABASE_BUDGET: u64 = 4 << 30;

/// All that the CA takes from outside itself.
#[derive(Clone)]
pub struct Environment {
    pub store: Store,
    pub seal: SealKey,
    pub signer: Arc<dyn Signer>,
    /// The kinds of credential beside those that prove our tokens, in the order in which they are asked.
    pub authenticators: Vec<Arc<dyn Authenticator>>,
    /// `None` without a cluster.
    pub owners: Option<Arc<dyn Owners>>,
    pub clock: Clock,
}

/// The parts of the certificate authority. The ways in call them, and no part sees this.
pub struct Ca {
    pub admission: Arc<Admission>,
    pub audit: Arc<Audit>,
    pub cache: Arc<StateCache>,
    pub issuance: Arc<Issuance>,
    pub machines: Arc<Machines>,
    pub renewals: Renewals,
    pub lookups: Lookups,
    pub subordinates: Subordinates,
    pub revocations: Revocations,
    pub crls: Arc<Crls>,
    pub crl_sets: Arc<CrlSets>,
    pub ocsp: Arc<Responder>,
    pub rotations: Rotations,
    pub children: Children,
    pub follower: Arc<Follower>,
    pub guard: Guard,
    pub reports: Reports,
    pub tokens: Tokens,
    pub backups: Backups,
    pub documents: Documents,
    pub monitor: Monitor,
    pub counters: Arc<Counters>,
    pub(super) driver: Driver,
}

impl Ca {
    /// Opens the CA in the store, founding it if the store is empty.
    pub async fn open(
        environment: Environment,
        settings: Settings,
        founding: Founding,
    ) -> Result<Arc<Self>, Error> {
        let Environment { store, seal, signer, authenticators, owners, clock } = environment;
        let settings = Arc::new(settings);
        let counters = Arc::new(Counters::new());
        let clustered = settings.clustered;
        let schedule = settings.schedule;
        let journal = Journal { store: store.clone(), counters: counters.clone() };
        let signing = Signing::new(signer, clock.clone(), settings.clone());
        let admin = AdminToken { store: store.clone(), seal: seal.clone(), clock: clock.clone() };
        let repair =
            Repair { journal: journal.clone(), signing: signing.clone(), clock: clock.clone() };

        let control =
            founding.load_or_found(&admin, &signing, &settings.policy.endpoint_names).await?;
        let cache = Arc::new(StateCache::new(control, clustered, journal.clone(), repair.clone()));
        let has_replicas = store.is_shared();
        let secrets = TokenSecrets { cache: cache.clone(), has_replicas, clock: clock.clone() };
        let shares = Shares::new(settings.store_budget.or(has_replicas.then_some(DATABASE_BUDGET)));
        let ledger = Ledger {
            journal: journal.clone(),
            cache: cache.clone(),
            retention: settings.retention,
            max_lifetime: settings.policy.max_lifetime,
            clock: clock.clone(),
        };
        let of_tokens: [Arc<dyn Authenticator>; 3] = [
            Arc::new(JoinSecrets(secrets.clone())),
            Arc::new(MachineKeys { cache: cache.clone(), ledger: ledger.clone() }),
            Arc::new(Jwts::new(cache.clone(), has_replicas, clustered, clock.clone())),
        ];
        let authenticators = of_tokens.into_iter().chain(authenticators).collect();
        let admission = Arc::new(Admission::new(secrets, authenticators, shares, journal.clone()));
        let reports = Reports::new(store.clone(), cache.clone());
        let roster = Arc::new(Roster::new(store.clone(), cache.clone(), &schedule, clock.clone()));
        // A store that is too full to open cannot be read. A rotation then waits until it can.
        let _ = roster.load().await;
        let renewals = Renewals {
            cache: cache.clone(),
            store: store.clone(),
            reports: reports.clone(),
            machines: ledger.clone(),
            roster: roster.clone(),
            owners,
            schedule,
            clock: clock.clone(),
        };
        let issuance = Arc::new(Issuance {
            admission: admission.clone(),
            policy: settings.policy.clone(),
            keys: KeyGenerator::new(),
            renewals: renewals.clone(),
            signing: signing.clone(),
            journal: journal.clone(),
            endpoint_issuer: Default::default(),
        });
        let audit = Arc::new(Audit {
            admission: admission.clone(),
            journal: journal.clone(),
            settings: settings.clone(),
            clock: clock.clone(),
            findings: Default::default(),
        });
        let editor =
            Editor { cache: cache.clone(), signing: signing.clone(), clock: clock.clone() };
        let keepers = Arc::new(Keepers::new(journal.clone(), clock.clone())?);
        // If the store cannot be read, the agents have time to return before it can be written.
        let _ = keepers.resume().await;
        let crls =
            Arc::new(Crls::new(cache.clone(), journal.clone(), signing.clone(), clock.clone()));
        let planner = Planner {
            reports: reports.clone(),
            keepers: keepers.clone(),
            roster: roster.clone(),
            schedule,
            clustered,
            clock: clock.clone(),
        };
        let rotations = Rotations {
            admission: admission.clone(),
            editor: editor.clone(),
            planner: planner.clone(),
            renewals: renewals.clone(),
            settings: settings.clone(),
        };
        let revocations = Revocations {
            admission: admission.clone(),
            cache: cache.clone(),
            journal: journal.clone(),
            machines: ledger.clone(),
            clock: clock.clone(),
        };
        let crl_sets = Arc::new(CrlSets::new(crls.clone(), cache.clone(), keepers.clone()));
        let follower = Arc::new(Follower::new(rotations.clone()));
        let scheduler = Arc::new(Scheduler::new(editor.clone(), journal.clone(), settings.clone()));

        let ca = Self {
            machines: Arc::new(Machines::new(issuance.clone(), ledger.clone())),
            lookups: Lookups { admission: admission.clone(), renewals: renewals.clone(), seal },
            subordinates: Subordinates {
                cache: cache.clone(),
                store: store.clone(),
                clock: clock.clone(),
                found: Default::default(),
            },
            children: Children {
                issuance: issuance.clone(),
                rotations: rotations.clone(),
                roster: roster.clone(),
                revocations: revocations.clone(),
                crl_sets: crl_sets.clone(),
            },
            follower: follower.clone(),
            revocations,
            crl_sets,
            crls,
            ocsp: Arc::new(Responder {
                admission: admission.clone(),
                cache: cache.clone(),
                store: store.clone(),
                signing: signing.clone(),
                clock: clock.clone(),
                answers: Default::default(),
                rested_at: Arc::new(tokio::time::Instant::now().into()),
            }),
            rotations,
            guard: Guard {
                editor: editor.clone(),
                repair,
                admin: admin.clone(),
                replace_cluster_ca: settings.replace_cluster_ca.clone(),
            },
            tokens: Tokens {
                admission: admission.clone(),
                cache: cache.clone(),
                admin,
                roster: roster.clone(),
                settings: settings.clone(),
                clock: clock.clone(),
            },
            documents: Documents {
                admission: admission.clone(),
                cache: cache.clone(),
                journal: journal.clone(),
                clock: clock.clone(),
            },
            backups: Backups {
                admission: admission.clone(),
                editor: editor.clone(),
                journal,
                recipients: settings.backup_recipients.clone(),
                running: Pool::new(Load::Backup.limit()),
            },
            driver: Driver::new(
                editor,
                reports.clone(),
                keepers,
                roster,
                store.clone(),
                settings.clone(),
            ),
            monitor: Monitor {
                admission: admission.clone(),
                cache: cache.clone(),
                store,
                planner,
                machines: ledger,
                backups: scheduler,
                renewals: renewals.clone(),
                audit: audit.clone(),
                follower,
                surveyor: Default::default(),
                disk: Default::default(),
                signing,
                settings,
                started_at: clock.now(),
            },
            admission,
            audit,
            cache,
            issuance,
            renewals,
            reports,
            counters,
        };
        // A failure shows in the health, and the next poll tries again.
        let _ = ca.cache.refresh().await;
        // Before this start has left an event. After a failure the clock counts as having leapt.
        let _ = ca.driver.start_timeline().await;
        // Before anything is done under them. If that fails, the sealer tries again.
        ca.audit.record_settings().await;
        // After a long stop or a wrong clock, the endpoint's first certificate needs a valid root.
        let ours = &ca.cache.state().authorities;
        let now = clock.now();
        if ca.cache.is_working() && (ours.is_stalled(now) || ours.active().began_after(now)) {
            ca.driver.advance().await?;
        }
        Ok(Arc::new(ca))
    }

    /// Does all that happens with time. Returns only if one of the store's tasks has died.
    pub async fn run(&self) {
        let Renewals { store, clock, .. } = &self.renewals;
        let upkeep = async {
            tokio::join!(
                self.cache.follow(clock),
                self.cache.follow_writes(),
                self.audit.seal(),
                self.audit.check(),
                self.driver.run(),
                self.rotations.keep_jwt_keys(),
                self.children.run(),
                self.reports.share(),
                self.renewals.share(),
                self.crls.keep_ready(),
                self.crl_sets.announce(),
                self.monitor.planner.keepers.share(),
                self.admission.write_counts(),
                self.admission.fade(),
                self.monitor.run(),
                self.monitor.backups.run(),
                retention::prune(store, &self.cache, &self.monitor.settings, clock),
            )
        };
        tokio::select! {
            _ = upkeep => {}
            () = store.stopped() => {}
        }
    }
}
