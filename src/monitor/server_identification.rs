//! Records the identity that an address reports, and finds the `[[server]]` of which an address is an alias.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::Result;

use crate::config::{DatabaseAddress, Settings, SqlServerConfig};
use crate::db::{self, Connection, ConnectionPurpose, Connector, DatabaseIdentity, ErrorKind};
use crate::store::StateStore;

const PROBE_TIMEOUT_SECONDS: u64 = 3;

/// Returns a connector that records the identity of each polling connection. A failover or a restore closes all
/// connections, so a new identity is recorded before any row is read from the new database.
pub fn build_identifying_connector(settings: &Settings, connector: &Connector) -> Connector {
    let (state_directory, address) = (settings.state_directory.clone(), settings.address.clone());
    let connector = connector.clone();
    Arc::new(move |purpose| {
        let mut connection = connector(purpose)?;
        if purpose == ConnectionPurpose::Poll
            && let Some((_, identity)) = read_identity(connection.as_mut(), &address)?
        {
            // `StateSync` reports a state file that cannot be used.
            _ = StateStore::open_store(&state_directory, None)
                .and_then(|mut store| store.record_identity(&address, &identity));
        }
        Ok(connection)
    })
}

/// Treats a rejected identity query as no identity, so that it does not prevent monitoring.
fn read_identity(
    connection: &mut dyn Connection,
    address: &DatabaseAddress,
) -> db::Result<Option<(String, DatabaseIdentity)>> {
    DatabaseIdentity::read_identity(connection, address)
        .or_else(|error| if error.is_disconnect() { Err(error) } else { Ok(None) })
}

fn fetch_identity(address: &DatabaseAddress) -> db::Result<Option<(String, DatabaseIdentity)>> {
    read_identity(db::open_connection(address, ConnectionPurpose::Poll)?.as_mut(), address)
}

/// Returns the settings for `settings.address`, which no `[[server]]` spells identically, and a warning for each
/// safeguard that applies only as a precaution.
///
/// If the address is an alias of one of `candidates`, it gets that server's settings. It also gets `read_only` and
/// `production` from each candidate that cannot be shown to be another database.
pub fn resolve_alias(settings: Settings, candidates: Vec<Settings>) -> (Settings, Vec<String>) {
    if candidates.is_empty() {
        return (settings, Vec::new());
    }
    let mut alias = Alias::identify_address(&settings);
    let (mut is_read_only, mut is_production) = (settings.is_read_only, settings.is_production);
    let (mut matching_server, mut warnings) = (None, Vec::new());
    for candidate in candidates {
        let is_same_database = alias.compare_with_server(&candidate);
        if is_same_database == Some(false) {
            continue;
        }
        is_read_only |= candidate.is_read_only;
        is_production |= candidate.is_production;
        if is_same_database == Some(true) {
            matching_server.get_or_insert(candidate);
        } else if candidate.has_safeguards() {
            warnings.push(format!(
                "cannot verify that {} is not server `{}`, so its `read_only` and `production` apply; \
                 connect to both once, or add a [[server]] for this address",
                settings.address, candidate.name
            ));
        }
    }
    let address = settings.address.clone();
    (Settings { address, is_production, is_read_only, ..matching_server.unwrap_or(settings) }, warnings)
}

/// An address from the command line, and what is known about its database.
struct Alias<'a> {
    settings: &'a Settings,
    store: Option<StateStore>,
    database_name: Option<String>,
    /// The identity that the address reports or, if `is_connected` is false, last reported.
    identity: Option<DatabaseIdentity>,
    is_connected: bool,
}

impl<'a> Alias<'a> {
    fn identify_address(settings: &'a Settings) -> Self {
        let (database_name, identity) = fetch_identity(&settings.address).ok().flatten().unzip();
        let is_connected = identity.is_some();
        let should_open_store = is_connected || StateStore::has_state_file(&settings.state_directory);
        let store = should_open_store.then(|| StateStore::open_store(&settings.state_directory, None));
        let database_name = database_name.or_else(|| settings.address.get_database().map(String::from));
        let mut alias = Self { settings, store: store.and_then(Result::ok), database_name, identity, is_connected };
        match alias.identity.clone() {
            Some(reported_identity) => alias.record_identity(&settings.address, &reported_identity),
            None => alias.identity = alias.find_identity(&settings.address),
        }
        alias
    }

    fn find_identity(&mut self, address: &DatabaseAddress) -> Option<DatabaseIdentity> {
        self.store.as_mut()?.find_identity(address).ok()?
    }

    fn record_identity(&mut self, address: &DatabaseAddress, identity: &DatabaseIdentity) {
        // `StateSync` reports a state file that cannot be used.
        _ = self.store.as_mut().map(|store| store.record_identity(address, identity));
    }

    /// Returns whether the alias leads to the database of `candidate`, or `None` if that cannot be determined.
    fn compare_with_server(&mut self, candidate: &Settings) -> Option<bool> {
        let (DatabaseAddress::SqlServer(alias_server), DatabaseAddress::SqlServer(candidate_server)) =
            (&self.settings.address, &candidate.address)
        else {
            return Some(false);
        };
        let has_same_database_name = (self.database_name.as_ref().zip(candidate_server.database.as_ref()))
            .map(|(alias_name, candidate_name)| alias_name.to_lowercase() == candidate_name.to_lowercase());
        if has_same_database_name == Some(false) {
            return Some(false);
        }
        let stored_identity = self.find_identity(&candidate.address);
        if stored_identity.is_some() && stored_identity == self.identity {
            return Some(true);
        }
        if has_same_database_name == Some(true) && has_same_endpoint(alias_server, candidate_server) {
            if let Some(identity) = self.identity.clone().filter(|_| self.is_connected) {
                self.record_identity(&candidate.address, &identity);
            }
            return Some(true);
        }
        // `stored_identity` may predate a restore, so it excludes a candidate only if that candidate cannot be probed.
        // A restart or a failover changes `instance_id`, so only `database_id` is compared.
        let identity = self.identity.clone()?;
        let stored_result = stored_identity.filter(|stored| stored.database_id != identity.database_id).map(|_| false);
        if self.store.as_mut().is_some_and(|store| store.has_identity_mismatch(&candidate.address, &identity)) {
            return Some(false);
        }
        if !self.is_connected || !candidate.has_safeguards() {
            return stored_result;
        }
        let is_same_database = match fetch_identity(&build_probe_address(candidate_server, alias_server)) {
            Ok(Some((_, candidate_identity))) => {
                self.record_identity(&candidate.address, &candidate_identity);
                Some(candidate_identity == identity)
            }
            Err(error) if error.kind == ErrorKind::Login => Some(false),
            _ => stored_result,
        };
        // Repeated probes would delay each command, and repeated failed logins could lock the login out.
        if let (Some(false), Some(store)) = (is_same_database, &mut self.store) {
            _ = store.record_identity_mismatch(&candidate.address, &identity);
        }
        is_same_database
    }
}

/// Uses the login of `alias_server`: it needs no prompt, and it is valid if both addresses lead to one server.
fn build_probe_address(candidate_server: &SqlServerConfig, alias_server: &SqlServerConfig) -> DatabaseAddress {
    DatabaseAddress::SqlServer(Box::new(SqlServerConfig {
        user: alias_server.user.clone(),
        password: alias_server.password.clone(),
        deferred_password_command: alias_server.deferred_password_command.clone(),
        login_method: alias_server.login_method.clone(),
        connect_timeout_seconds: Some(PROBE_TIMEOUT_SECONDS),
        ..candidate_server.clone()
    }))
}

/// Returns true if both host names resolve to a common IP address, and the port or instance name is equal.
fn has_same_endpoint(first_server: &SqlServerConfig, second_server: &SqlServerConfig) -> bool {
    let format_port = |server: &SqlServerConfig| {
        SqlServerConfig { host: String::new(), ..server.clone() }.format_endpoint().to_lowercase()
    };
    let resolve_host = |server: &SqlServerConfig| -> Vec<SocketAddr> {
        (server.host.as_str(), 0).to_socket_addrs().into_iter().flatten().collect()
    };
    format_port(first_server) == format_port(second_server) && {
        let first_addresses = resolve_host(first_server);
        resolve_host(second_server).iter().any(|socket_address| first_addresses.contains(socket_address))
    }
}
