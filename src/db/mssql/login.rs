//! Opens an authenticated TDS session.

use std::time::Duration;

use secrecy::ExposeSecret;
use tiberius::{AuthMethod, Config, EncryptionLevel, SqlBrowser};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::error_mapping::map_connect_error;
use crate::config::{CertificateTrust, Encryption, LoginMethod, SqlServerConfig, fetch_token};
use crate::db::connection::ConnectionPurpose;
use crate::db::error::{Error, ErrorKind, Result};

pub type TdsClient = tiberius::Client<Compat<TcpStream>>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_DELAY: Duration = Duration::from_secs(30);

/// Converts `seconds` from a connection string to a timeout. 0 means no timeout.
pub fn to_timeout(seconds: u64) -> Option<Duration> {
    (seconds > 0).then_some(Duration::from_secs(seconds))
}

pub async fn run_with_timeout<T>(
    timeout: Option<Duration>,
    operation: impl Future<Output = tiberius::Result<T>>,
) -> tiberius::Result<T> {
    let build_timeout_error = |_| std::io::Error::from(std::io::ErrorKind::TimedOut);
    tokio::time::timeout(timeout.unwrap_or(Duration::MAX), operation).await.map_err(build_timeout_error)?
}

pub async fn connect_client(server: &SqlServerConfig, purpose: ConnectionPurpose) -> Result<TdsClient> {
    let mut connect_result = open_session(build_driver_config(server, purpose)?).await;
    // The Azure gateway and availability group listeners respond with a redirect address.
    if let Err(tiberius::error::Error::Routing { host, port }) = &connect_result {
        let host = host.split('\\').next().unwrap_or(host).into();
        let redirect_target = SqlServerConfig { host, port: Some(*port), ..server.clone() };
        connect_result = open_session(build_driver_config(&redirect_target, purpose)?).await;
    }
    connect_result.map_err(|error| map_connect_error(&error, server))
}

async fn open_session(config: Config) -> tiberius::Result<TdsClient> {
    let socket = run_with_timeout(config.get_handshake_timeout(), TcpStream::connect_named(&config)).await?;
    let keepalive = socket2::TcpKeepalive::new().with_time(KEEPALIVE_DELAY).with_interval(KEEPALIVE_DELAY / 6);
    socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    Box::pin(TdsClient::connect(config, socket.compat_write())).await
}

fn build_driver_config(server: &SqlServerConfig, purpose: ConnectionPurpose) -> Result<Config> {
    let mut config = Config::new();
    config.host(&server.host);
    // If both were set, the driver would send its instance lookup to the database port.
    match (server.port, &server.instance) {
        (Some(port), _) => config.port(port),
        (None, Some(instance)) => config.instance_name(instance),
        (None, None) => {}
    }
    if let Some(database) = &server.database {
        config.database(database);
    }
    config.authentication(build_auth_method(server)?);
    config.encryption(match server.encryption {
        Encryption::Required => EncryptionLevel::Required,
        Encryption::Strict => EncryptionLevel::Strict,
        Encryption::LoginOnly => EncryptionLevel::Off,
    });
    match &server.certificate_trust {
        CertificateTrust::SystemRoots => {}
        CertificateTrust::AnyCertificate => config.trust_cert(),
        CertificateTrust::CaFile(path) => config.trust_cert_ca_bundle(std::fs::read(path).map_err(|error| {
            Error::new(ErrorKind::InvalidTarget, format!("cannot read the CA file {}: {error}", path.display()))
        })?),
    }
    if let Some(name) = &server.certificate_host_name {
        config.hostname_in_certificate(name);
    }
    config.multi_subnet_failover(server.is_multi_subnet_failover);
    // Writes must be routed to the primary replica.
    config.readonly(server.has_read_intent && purpose == ConnectionPurpose::Poll);
    let application_name = server.application_name.as_ref().map(|name| format!("etltop ({name})"));
    config.application_name(application_name.as_deref().unwrap_or("etltop"));
    server.workstation_id.iter().for_each(|name| config.client_name(name));
    server.packet_size.into_iter().for_each(|size| config.packet_size(size));
    config.lossy_utf16_decoding(true);
    config.handshake_timeout(server.connect_timeout_seconds.map_or(Some(CONNECT_TIMEOUT), to_timeout));
    // The driver's timeout cannot be changed per query, so `run_with_timeout` is used instead.
    config.command_timeout(None);
    Ok(config)
}

fn build_auth_method(server: &SqlServerConfig) -> Result<AuthMethod> {
    let to_secret_error = |error: anyhow::Error| Error::new(ErrorKind::InvalidTarget, format!("{error:#}"));
    match &server.login_method {
        LoginMethod::Password => {
            let password = server.resolve_password().map_err(to_secret_error)?.unwrap_or_default();
            Ok(AuthMethod::sql_server(server.user.as_deref().unwrap_or_default(), password.expose_secret()))
        }
        LoginMethod::Token(command) => fetch_token(command).map(AuthMethod::aad_token).map_err(to_secret_error),
        #[cfg(any(windows, feature = "kerberos"))]
        LoginMethod::Integrated => Ok(AuthMethod::Integrated),
        #[cfg(not(any(windows, feature = "kerberos")))]
        LoginMethod::Integrated => {
            Err(Error::new(ErrorKind::InvalidTarget, "etltop was built without Kerberos support"))
        }
    }
}
