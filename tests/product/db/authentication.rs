//! Tests connection methods that Babelfish lacks, against a mock server that implements only the TDS 8 login.
//! The mock is based on the protocol specification, so these tests do not verify a real server.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use etltop::config::{CertificateTrust, DatabaseAddress};
use etltop::db::{self, ConnectionPurpose};

use crate::support::{CommandOutput, build_isolated_command, generate_tls_config};

const READ_ONLY_INTENT: u8 = 0x20;

fn encode_utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn encode_token(token_type: u8, body: &[u8]) -> Vec<u8> {
    [&[token_type][..], &(body.len() as u16).to_le_bytes(), body].concat()
}

fn encode_login_error(message: &str) -> Vec<u8> {
    encode_token(
        0xAA,
        &[
            &18_456_u32.to_le_bytes()[..],
            &[1, 14],
            &(message.len() as u16).to_le_bytes(),
            &encode_utf16(message),
            &[0; 6],
        ]
        .concat(),
    )
}

fn encode_redirect(port: u16) -> Vec<u8> {
    let host = r"localhost\NODE";
    let redirect_target =
        [&[0][..], &port.to_le_bytes(), &(host.len() as u16).to_le_bytes(), &encode_utf16(host)].concat();
    encode_token(0xE3, &[encode_token(20, &redirect_target), vec![0, 0]].concat())
}

/// Replies to each received message with the next element of `responses`, and returns the last message.
fn exchange_messages(stream: &mut (impl Read + Write), responses: [&[u8]; 2]) -> std::io::Result<Vec<u8>> {
    let mut message = Vec::new();
    for response in responses {
        let mut header = [0; 8];
        stream.read_exact(&mut header)?;
        message = vec![0; usize::from(u16::from_be_bytes([header[2], header[3]])) - 8];
        stream.read_exact(&mut message)?;
        stream
            .write_all(&[&[4, 1][..], &(response.len() as u16 + 8).to_be_bytes(), &[0, 0, 1, 0], response].concat())?;
    }
    Ok(message)
}

struct TestCa(Arc<rustls::ServerConfig>);

impl TestCa {
    /// Generates a self-signed certificate and writes it to `ca.pem` in `directory`.
    fn new(directory: &Path) -> Self {
        Self(generate_tls_config(directory, &["tds/8.0"]))
    }

    /// Starts a server that replies to each login with `response`. Returns its port and a receiver of login packets.
    fn start_server(&self, response: Vec<u8>) -> (u16, Receiver<Vec<u8>>) {
        let (listener, tls_config, (login_sender, login_receiver)) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), self.0.clone(), channel());
        let port = listener.local_addr().unwrap().port();
        let (prelogin_response, login_response) = (
            [0, 0, 11, 0, 6, 1, 0, 17, 0, 1, 0xFF, 16, 0, 0, 0, 0, 0, 3],
            [response, vec![0xFD, 2, 0], vec![0; 10]].concat(),
        );
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let mut stream = rustls::StreamOwned::new(
                    rustls::ServerConnection::new(tls_config.clone()).unwrap(),
                    socket.unwrap(),
                );
                _ = exchange_messages(&mut stream, [&prelogin_response, &login_response])
                    .map(|login_packet| login_sender.send(login_packet));
            }
        });
        (port, login_receiver)
    }
}

fn run_status_command(directory: &Path, connection_string: &str, server_toml: &str) -> CommandOutput {
    std::fs::write(
        directory.join("c.toml"),
        format!("[[server]]\nname = 's'\nurl = '{connection_string};Encrypt=Strict'\n{server_toml}"),
    )
    .unwrap();
    CommandOutput::from_command(build_isolated_command(directory).args(["status", "--config", "c.toml"]))
}

fn contains_utf16(login_packet: &[u8], text: &str) -> bool {
    login_packet.windows(text.len() * 2).any(|bytes| bytes == encode_utf16(text))
}

#[test]
fn token_login_follows_redirect_over_strict_tls_with_private_ca() {
    let temp_directory = tempfile::tempdir().unwrap();
    let (directory, test_ca) = (temp_directory.path(), TestCa::new(temp_directory.path()));
    let (node_port, node_login_receiver) = test_ca.start_server(encode_login_error("Reached the node"));
    let (gateway_port, gateway_login_receiver) = test_ca.start_server(encode_redirect(node_port));
    let connection_string = format!(
        "Server=localhost,{gateway_port};Database=EDW;Authentication=Active Directory Default;Application Name=Night"
    );
    let token_setting = "token_command = ['echo', 'eyJ0oken']";

    run_status_command(directory, &connection_string, "").assert_exit(3, "requires `token_command`");
    run_status_command(directory, &connection_string, "token_command = ['false']")
        .assert_exit(3, "the token command false failed");
    run_status_command(directory, &connection_string, token_setting).assert_exit(3, "cannot verify the certificate");
    assert!(gateway_login_receiver.try_recv().is_err());
    let output = run_status_command(directory, &connection_string, &format!("{token_setting}\nca_file = 'ca.pem'"));
    assert!(!output.assert_exit(3, "Reached the node").stderr.contains("eyJ0oken"));
    let login_packet = node_login_receiver.recv().unwrap();
    assert!(["eyJ0oken", "EDW", "etltop (Night)"].iter().all(|text| contains_utf16(&login_packet, text)));
}

#[test]
fn only_poll_connections_request_read_only_intent() {
    let directory = tempfile::tempdir().unwrap();
    let (port, login_receiver) = TestCa::new(directory.path()).start_server(encode_login_error("No"));
    let address: DatabaseAddress = format!("Server=localhost,{port};User ID=a;Password=b;Encrypt=Strict;ApplicationIntent=ReadOnly;MultiSubnetFailover=True").parse().unwrap();
    let DatabaseAddress::SqlServer(mut server_config) = address else {
        panic!("`address` is not a SQL Server address")
    };
    server_config.certificate_trust = CertificateTrust::CaFile(directory.path().join("ca.pem"));
    for (purpose, expected_flag) in
        [(ConnectionPurpose::Poll, READ_ONLY_INTENT), (ConnectionPurpose::Write, 0), (ConnectionPurpose::Load, 0)]
    {
        assert!(db::open_connection(&DatabaseAddress::SqlServer(server_config.clone()), purpose).is_err());
        assert_eq!(login_receiver.recv().unwrap()[26] & READ_ONLY_INTENT, expected_flag);
    }
}

#[test]
#[ignore = "requires local UDP port 1434 to be unused"]
fn named_instance_is_resolved_by_sql_browser() {
    let directory = tempfile::tempdir().unwrap();
    let (port, _login_receiver) =
        TestCa::new(directory.path()).start_server(encode_login_error("Reached the instance"));
    let browser_socket = UdpSocket::bind("127.0.0.1:1434").unwrap();
    std::thread::spawn(move || {
        let (_, client_address) = browser_socket.recv_from(&mut [0; 64]).unwrap();
        browser_socket
            .send_to(
                &encode_token(
                    5,
                    format!("ServerName;H;InstanceName;PROD;IsClustered;No;Version;16.0;tcp;{port};;").as_bytes(),
                ),
                client_address,
            )
            .unwrap();
    });
    let connection_string = r"Server=localhost\PROD;User ID=a;Password=b";
    run_status_command(directory.path(), connection_string, "ca_file = 'ca.pem'")
        .assert_exit(3, "Reached the instance");
    run_status_command(directory.path(), connection_string, "ca_file = 'ca.pem'")
        .assert_exit(3, "start SQL Server Browser");
}

#[test]
#[cfg(all(unix, not(feature = "kerberos")))]
fn windows_login_error_names_required_feature() {
    let directory = tempfile::tempdir().unwrap();
    run_status_command(directory.path(), "Server=localhost,1;Integrated Security=SSPI", "")
        .assert_exit(3, "--features kerberos");
}

#[test]
fn password_command_runs_only_for_configured_user() {
    let directory = tempfile::tempdir().unwrap();
    let config_text = "[[server]]\nname = 's'\nurl = 'sqlserver://oncall@127.0.0.1:1/EDW'\npassword_command = ['sh', '-c', 'touch invoked; echo x']";
    std::fs::write(directory.path().join("c.toml"), config_text).unwrap();
    for (user, should_run_password_command) in [("sa", false), ("OnCall", true)] {
        CommandOutput::from_command(
            build_isolated_command(directory.path()).args(["status", "--config", "c.toml", "-U", user]),
        );
        assert_eq!(directory.path().join("invoked").exists(), should_run_password_command);
    }
}
