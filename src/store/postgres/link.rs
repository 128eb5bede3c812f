//! Connections to PostgreSQL on which nothing waits for long.

use std::time::Duration;

use sqlx::{
    ConnectOptions, Executor, PgConnection, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgRow, PgSslMode},
};
use url::Url;
use zeroize::Zeroizing;

use crate::store::{Result, StoreError};

pub type Query<'a> = sqlx::query::Query<'a, Postgres, PgArguments>;

/// One for the writer, one for notifications, and the rest for reads and backups.
const MAX_CONNECTIONS: u32 = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For a server that has gone silent. One that is only slow gives up first, and says why.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const PATIENT_TIMEOUT: Duration = Duration::from_secs(3600);

/// The idle limit ends the transaction of a paused replica, and with it its lock.
/// A commit always waits for the disk, and for standbys too where the server is set up so.
const SESSION: &str = "
    SET idle_in_transaction_session_timeout = '2s';
    SET statement_timeout = '8s';
    SET client_min_messages = warning;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

/// sqlx would log any other with its value, and go on without what a misspelt one asked for.
const PARAMETERS: &[&str] = &[
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// No error repeats the URL, which may hold a password.
pub fn options(url: &str, password: Option<&Zeroizing<String>>) -> Result<PgConnectOptions> {
    let malformed = || {
        StoreError::Unusable(
            "--store takes a URL like postgres://USER@HOST:5432/DATABASE?sslmode=verify-full, \
             with special characters percent-encoded"
                .into(),
        )
    };
    let url = url.trim();
    let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
    // Any of these in a password ends the host early, and the rest would be shown as a name.
    let after_host = rest.ok_or_else(malformed)?.split_once(['/', '?', '#']);
    if after_host.is_some_and(|(_, rest)| rest.contains('@')) {
        return Err(malformed());
    }
    let url = Url::parse(url).map_err(|_| malformed())?;
    if url.query_pairs().any(|(name, _)| !PARAMETERS.contains(&&*name)) {
        let known = PARAMETERS.join(", ");
        return Err(StoreError::Unusable(format!("--store takes only the parameters {known}")));
    }
    let mut options = PgConnectOptions::from_url(&url).map_err(|_| malformed())?;
    // psql would verify the server here, and sqlx would not.
    if url.query_pairs().any(|(name, _)| name == "sslrootcert")
        && matches!(
            options.get_ssl_mode(),
            PgSslMode::Allow | PgSslMode::Prefer | PgSslMode::Require
        )
    {
        let advice = "--store has an sslrootcert that would go unused: add sslmode=verify-full";
        return Err(StoreError::Unusable(advice.into()));
    }
    if let Some(password) = password {
        options = options.password(password);
    }
    if options.get_application_name().is_none() {
        options = options.application_name("service-ca");
    }
    Ok(options.disable_statement_logging())
}

pub fn describe(options: &PgConnectOptions) -> String {
    let (user, host, port) = (options.get_username(), options.get_host(), options.get_port());
    format!("postgres://{user}@{host}:{port}/{}", options.get_database().unwrap_or(user))
}

pub fn pool(options: PgConnectOptions) -> PgPool {
    PgPoolOptions::new()
        .max_connections(MAX_CONNECTIONS)
        .acquire_timeout(CONNECT_TIMEOUT)
        .after_connect(|connection, _| {
            Box::pin(async { connection.execute(SESSION).await.map(drop) })
        })
        .connect_lazy_with(options)
}

/// A borrowed connection. Dropped in the middle of anything, it is closed rather than returned, so
/// the server rolls back and the pool never waits on a dead socket.
pub struct Link {
    connection: Option<PoolConnection<Postgres>>,
    timeout: Duration,
    in_statement: bool,
    in_transaction: bool,
}

impl Link {
    pub async fn new(pool: &PgPool) -> Result<Self> {
        Self::acquire(pool, StoreError::Unavailable).await
    }

    /// At start, a refusal by a server that is up is a mistake in the settings, not an outage.
    pub async fn first(pool: &PgPool) -> Result<Self> {
        Self::acquire(pool, StoreError::Unusable).await
    }

    async fn acquire(pool: &PgPool, refusal: fn(String) -> StoreError) -> Result<Self> {
        let connection = pool.acquire().await.map_err(|error| {
            let place = describe(&pool.connect_options());
            let cause =
                error.as_database_error().map_or(error.to_string(), |error| error.message().into());
            match &error {
                sqlx::Error::PoolTimedOut => {
                    StoreError::Unavailable(format!("{place} does not answer"))
                }
                _ if is_refusal(&error) => refusal(format!("{place}: {cause}")),
                _ => StoreError::Unavailable(format!("{place}: {cause}")),
            }
        })?;
        let connection = Some(connection);
        Ok(Self { connection, timeout: ANSWER_TIMEOUT, in_statement: false, in_transaction: false })
    }

    /// Lifts the limits, for work that goes at the pace of a file or a migration.
    pub async fn patient(mut self) -> Result<Self> {
        self.run("SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '10min'")
            .await?;
        self.timeout = PATIENT_TIMEOUT;
        Ok(self)
    }

    /// Runs statements that start with `BEGIN`.
    pub async fn begin(&mut self, statements: &'static str) -> Result<()> {
        self.in_transaction = true;
        self.run(statements).await
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.run("COMMIT").await?;
        self.in_transaction = false;
        Ok(())
    }

    /// Runs any number of statements without parameters, in one round trip.
    pub async fn run(&mut self, statements: &'static str) -> Result<()> {
        let timeout = self.timeout;
        within(timeout, self.start()?.execute(statements)).await?;
        self.in_statement = false;
        Ok(())
    }

    pub async fn fetch(&mut self, query: Query<'_>) -> Result<Vec<PgRow>> {
        let timeout = self.timeout;
        let rows = within(timeout, self.start()?.fetch_all(query)).await?;
        self.in_statement = false;
        Ok(rows)
    }

    pub async fn fetch_one(&mut self, query: Query<'_>) -> Result<PgRow> {
        self.fetch(query).await?.pop().ok_or_else(|| StoreError::damaged("a row is missing"))
    }

    pub fn close(&mut self) {
        drop(self.connection.take().map(PoolConnection::detach));
    }

    fn start(&mut self) -> Result<&mut PgConnection> {
        self.in_statement = true;
        self.connection.as_deref_mut().ok_or_else(StoreError::closed)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.in_statement || self.in_transaction || self.timeout == PATIENT_TIMEOUT {
            self.close();
        }
    }
}

async fn within<T>(timeout: Duration, answer: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let silent = |_| StoreError::unavailable("PostgreSQL stopped answering");
    Ok(tokio::time::timeout(timeout, answer).await.map_err(silent)??)
}

fn is_refusal(error: &sqlx::Error) -> bool {
    match error {
        // Classes 28 and 3D: not let in, and no such database.
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| code.starts_with("28") || code.starts_with("3D"))
        }
        // How rustls reports a certificate that it does not trust.
        sqlx::Error::Io(error) => error.kind() == std::io::ErrorKind::InvalidData,
        sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => true,
        _ => false,
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        const NO_PRIVILEGE: &str = "42501";
        match error.as_database_error() {
            Some(error) if error.code().is_some_and(|code| code == NO_PRIVILEGE) => {
                Self::Unusable(format!("PostgreSQL: {}", error.message()))
            }
            Some(error) => Self::Unavailable(format!("PostgreSQL: {}", error.message())),
            None => Self::Unavailable(format!("PostgreSQL: {error}")),
        }
    }
}
