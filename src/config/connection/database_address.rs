//! The address of a database: a SQLite file, or a SQL Server with its connection options.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::UNIX_EPOCH;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::platform;

const SYNTAX_HINT: &str = "use sqlserver://user@host:1433/database, an ADO.NET connection string, or sqlite:PATH";

#[derive(Clone, Debug, serde_with::DeserializeFromStr)]
pub enum DatabaseAddress {
    Sqlite(PathBuf),
    SqlServer(Box<SqlServerConfig>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SqlServerConfig {
    pub host: String,
    pub port: Option<u16>,
    pub instance: Option<String>,
    pub database: Option<String>,
    pub user: Option<String>,
    #[serde(skip)]
    pub password: Option<SecretString>,
    /// The password command, if it did not run or failed at startup.
    #[serde(skip)]
    pub deferred_password_command: Option<Vec<String>>,
    pub encryption: Encryption,
    #[serde(rename = "trust")]
    pub certificate_trust: CertificateTrust,
    #[serde(rename = "name_in_certificate")]
    pub certificate_host_name: Option<String>,
    #[serde(rename = "multi_subnet_failover")]
    pub is_multi_subnet_failover: bool,
    #[serde(rename = "login")]
    pub login_method: LoginMethod,
    /// Polls may be routed to a readable secondary replica.
    #[serde(rename = "read_intent")]
    pub has_read_intent: bool,
    #[serde(rename = "application")]
    pub application_name: Option<String>,
    #[serde(rename = "workstation")]
    pub workstation_id: Option<String>,
    pub packet_size: Option<u32>,
    /// A value of 0 disables the timeout, here and in `command_timeout_seconds`.
    #[serde(rename = "connect_timeout")]
    pub connect_timeout_seconds: Option<u64>,
    #[serde(rename = "command_timeout")]
    pub command_timeout_seconds: Option<u64>,
    /// Connection string keys that only configure another client library.
    #[serde(rename = "needless_keys")]
    pub ignored_keys: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoginMethod {
    #[default]
    Password,
    /// Windows or Kerberos authentication, as the account that runs etltop.
    Integrated,
    /// Authentication with the Entra token that this command prints. Empty until `token_command` is applied.
    Token(Vec<String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encryption {
    #[default]
    Required,
    Strict,
    LoginOnly,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CertificateTrust {
    #[default]
    SystemRoots,
    CaFile(PathBuf),
    #[serde(rename = "Anything")]
    AnyCertificate,
}

impl DatabaseAddress {
    /// Returns the normalized address, without the login. An alias of a host or a hard link gives another string.
    pub fn get_identity(&self) -> String {
        match self {
            Self::Sqlite(path) => path.canonicalize().as_ref().unwrap_or(path).display().to_string(),
            Self::SqlServer(_) => self.to_string().to_lowercase(),
        }
    }

    /// Returns a string that is equal for all paths of one SQLite file. It includes the creation time, because a new
    /// file can reuse the inode of a deleted file.
    pub fn get_file_id(&self) -> Option<String> {
        let Self::Sqlite(path) = self else { return None };
        let created_at = path.metadata().ok()?.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(format!("{} {}", self.find_inode()?, created_at.as_nanos()))
    }

    fn find_inode(&self) -> Option<u64> {
        let Self::Sqlite(path) = self else { return None };
        Some(platform::get_file_identity(&path.metadata().ok()?)).filter(|inode| *inode != 0)
    }

    /// Returns true if the addresses are known to be of one database without a connection.
    pub fn is_same_database(&self, other: &Self) -> bool {
        self.get_identity() == other.get_identity()
            || self.find_inode().is_some_and(|inode| other.find_inode() == Some(inode))
    }

    /// Returns the address as a `url` value for the config, without the password.
    pub fn to_url(&self) -> String {
        let server = match self {
            Self::Sqlite(path) => return format!("sqlite:{}", path.display()),
            Self::SqlServer(server) => server,
        };
        let format_option = |is_enabled: bool, value: &str| is_enabled.then(|| value.to_string());
        let pairs = [
            ("Server", Some(server.format_endpoint())),
            ("Database", server.database.clone()),
            ("User ID", server.user.clone()),
            ("Integrated Security", format_option(server.login_method == LoginMethod::Integrated, "true")),
            ("Encrypt", format_option(server.encryption == Encryption::Strict, "strict")),
            ("Encrypt", format_option(server.encryption == Encryption::LoginOnly, "false")),
            (
                "TrustServerCertificate",
                format_option(server.certificate_trust == CertificateTrust::AnyCertificate, "true"),
            ),
            ("HostNameInCertificate", server.certificate_host_name.clone()),
            ("MultiSubnetFailover", format_option(server.is_multi_subnet_failover, "true")),
            ("ApplicationIntent", format_option(server.has_read_intent, "ReadOnly")),
            ("Connect Timeout", server.connect_timeout_seconds.map(|seconds| seconds.to_string())),
            ("Command Timeout", server.command_timeout_seconds.map(|seconds| seconds.to_string())),
        ];
        let pairs: Vec<_> = pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        if pairs.iter().all(|(_, value)| value.is_ascii() && !value.contains([';', '=', '\'', '"', '{', '}'])) {
            return pairs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(";");
        }
        format!("sqlserver://?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    pub fn get_user(&self) -> Option<&str> {
        if let Self::SqlServer(server) = self { server.user.as_deref() } else { None }
    }

    pub fn get_database(&self) -> Option<&str> {
        if let Self::SqlServer(server) = self { server.database.as_deref() } else { None }
    }
}

/// Omits the user and the password.
impl fmt::Display for DatabaseAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(formatter, "{}", path.display()),
            Self::SqlServer(server) => {
                formatter.write_str(&server.format_endpoint())?;
                server.database.iter().try_for_each(|database| write!(formatter, "/{database}"))
            }
        }
    }
}

impl FromStr for DatabaseAddress {
    type Err = String;

    /// Parses a URL or a connection string. Errors never quote `text`, which may contain a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let server = match text.split_once(':').map(|(scheme, remainder)| (scheme.to_lowercase(), remainder)) {
            Some((scheme, path)) if scheme == "sqlite" => {
                return match path.strip_prefix("//").unwrap_or(path) {
                    "" => Err("sqlite: requires a file path".into()),
                    path => Ok(Self::Sqlite(path.into())),
                };
            }
            Some((scheme, _)) if scheme == "sqlserver" || scheme == "mssql" => SqlServerConfig::from_url(text)?,
            _ if text.contains('=') && !text.contains("://") => SqlServerConfig::from_ado_string(text)?,
            _ => return Err(format!("not a database URL; {SYNTAX_HINT}")),
        };
        if server.host.is_empty() {
            return Err(format!("the URL has no server name; {SYNTAX_HINT}"));
        }
        Ok(Self::SqlServer(Box::new(server)))
    }
}

impl SqlServerConfig {
    /// Formats the endpoint as for sqlcmd's `-S`: `host`, `host,port` or `host\instance`.
    pub fn format_endpoint(&self) -> String {
        match (self.port, &self.instance) {
            (Some(1433), _) | (None, None) => self.host.clone(),
            (Some(port), _) => format!("{},{port}", self.host),
            (None, Some(instance)) => format!("{}\\{instance}", self.host),
        }
    }

    pub fn set_endpoint(&mut self, text: &str) -> Result<(), String> {
        let text = text.trim();
        if text.contains(['/', '@', '=']) {
            return Err("the server must be host, host,port or host\\instance; specify a URL with --url".into());
        }
        let has_tcp_prefix = text.get(..4).is_some_and(|prefix| prefix.eq_ignore_ascii_case("tcp:"));
        let text = if has_tcp_prefix { &text[4..] } else { text };
        if ["np:", "lpc:", "admin:", "(localdb)", "\\\\"].iter().any(|prefix| text.to_lowercase().starts_with(prefix)) {
            return Err(
                "etltop connects only over TCP; named pipes, LocalDB and the admin port are not supported".into()
            );
        }
        let split_at_colon = || text.split_once(':').filter(|(_, port)| !port.contains(':'));
        let (host, port) =
            text.split_once(',').or_else(split_at_colon).map_or((text, None), |(host, port)| (host, Some(port)));
        let (host, instance) = host.split_once('\\').map_or((host, None), |(host, instance)| (host, Some(instance)));
        self.host = match host.trim() {
            "" => return Err("the server name is empty".into()),
            "." | "(local)" => "localhost".into(),
            host => host.into(),
        };
        self.instance = instance.map(|instance| instance.trim().into());
        let parse_port = |port: &str| port.trim().parse().map_err(|_| format!("`{port}` is not a port number"));
        self.port = port.map(parse_port).transpose()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn parse_server(text: &str) -> SqlServerConfig {
        match text.parse().unwrap() {
            DatabaseAddress::SqlServer(server) => *server,
            DatabaseAddress::Sqlite(_) => panic!("{text} is not a SQL Server"),
        }
    }

    #[test]
    fn url_and_connection_strings_parse_to_same_database() {
        for text in [
            "sqlserver://on%20call:p%40ss@etl01:14330/EDW",
            "Server=tcp:etl01,14330;Database=EDW;User ID=on call;Password=p@ss",
            "data source=etl01\\X, 14330; Initial Catalog=EDW; UID=on call; PWD='p@ss'; Trust Server Certificate=False;",
        ] {
            let server = parse_server(text);
            assert_eq!(text.parse::<DatabaseAddress>().unwrap().to_string(), "etl01,14330/EDW");
            assert_eq!(server.user.as_deref(), Some("on call"));
            assert_eq!(server.password.unwrap().expose_secret(), "p@ss");
            assert_eq!(
                (server.encryption, server.certificate_trust),
                (Encryption::Required, CertificateTrust::SystemRoots)
            );
        }
    }

    #[test]
    fn ssms_azure_and_odbc_connection_strings_are_parsed() {
        let ssms_config = parse_server(
            "Data Source=etl01\\PROD;Initial Catalog=EDW;Persist Security Info=True;User ID=ana;Pooling=False;MultipleActiveResultSets=False;\
             Encrypt=Strict;TrustServerCertificate=False;Application Name=\"SQL Server Management Studio\";Command Timeout=0",
        );
        assert_eq!((ssms_config.instance.as_deref(), ssms_config.encryption), (Some("PROD"), Encryption::Strict));
        assert_eq!((ssms_config.command_timeout_seconds, ssms_config.ignored_keys.len()), (Some(0), 3));
        assert_eq!(ssms_config.application_name.as_deref(), Some("SQL Server Management Studio"));
        let azure_config = parse_server(
            "Server=tcp:x.example.com,1433;Initial Catalog=EDW;Encrypt=True;Connection Timeout=30;Authentication=\"Active Directory Default\";",
        );
        assert_eq!(azure_config.login_method, LoginMethod::Token(Vec::new()));
        assert_eq!(azure_config.connect_timeout_seconds, Some(30));
        let odbc_config = parse_server(
            "Driver={ODBC Driver 18 for SQL Server};Server=ag01;Trusted_Connection=yes;ApplicationIntent=ReadOnly;MultiSubnetFailover=Yes",
        );
        assert_eq!(odbc_config.login_method, LoginMethod::Integrated);
        assert!(odbc_config.has_read_intent && odbc_config.is_multi_subnet_failover);
    }

    #[test]
    fn parse_errors_include_cause_and_omit_password() {
        for (text, expected_error) in [
            ("sqlserver://u:hunter2/x@h/db", "percent-encode"),
            ("sqlserver://u:12#hunter2@h/db", "percent-encode"),
            ("postgres://u:hunter2@h/db?a=b", "not a database URL"),
            ("Server=h;Password=hunter2;Failover Partner=k", "`failover partner`"),
            ("Server=h;Password=hunter2;Column Encryption Setting=Enabled", "`column encryption setting`"),
            ("Server=h;Password=hunter2;Authentication=Active Directory Password", "token_command"),
            ("Server=h;Password=hunter2;Connect Timeout=soon", "an integer"),
            ("Server=np:h;Password=hunter2", "only over TCP"),
            ("Server=(localdb)\\MSSQLLocalDB;Password=hunter2", "only over TCP"),
            ("Password=hunter2", "has no server name"),
            ("Server=h;Password=a;hunter2=b", "quote the password"),
            ("Server=h,x;Password=hunter2", "not a port"),
        ] {
            let error = text.parse::<DatabaseAddress>().unwrap_err();
            assert!(error.contains(expected_error) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
