//! Tests that a failing channel is reported on one that works.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::Ordering::SeqCst;

use super::pager::create_database_and_pager;
use super::webhooks::{create_database_and_http_server, take_payloads};
use crate::support::{CommandOutput, MAIL_CONFIG, MINUTE, MockHttpServer, generate_tls_config};

#[test]
fn dead_webhook_is_replaced_by_fallback() {
    for (status_code, delay) in [(403, 0), (404, 0), (410, 0), (503, 5 * MINUTE)] {
        let (database, pager) = create_database_and_pager(1, "[[alert]]\nto = 'pager'\nowners = false");
        pager.error_status_code.store(status_code, SeqCst);
        database.run_cycle_at(0);
        database.run_cycle_at(delay);
        let [mail] = &database.take_mails()[..] else { panic!("expected exactly 1 mail for status {status_code}") };
        assert!(mail.recipients == ["dba@example.com"] && mail.subject.contains("Feed 000"), "{}", mail.subject);
    }
}

#[test]
fn mail_outage_is_reported_in_chat_and_pages_only_without_chat() {
    let (mut database, http_server) =
        create_database_and_http_server(&MAIL_CONFIG.replace("../mail", "config.toml/nowhere"));
    database.insert_overdue_loaders(1);
    database.run_cli(&["watch", "--once"]).assert_exit(1, "sent to slack: Alert delivery: undelivered");
    assert_eq!(take_payloads(&http_server, "pagerduty").len(), 1);

    let (database, pager) = create_database_and_pager(1, "[[alert]]\nmatch = 'Other'\nto = 'pager'");
    std::fs::write(database.get_path("mail"), "").unwrap();
    database.run_cycle_at(0);
    assert_eq!(pager.take_requests("/pager"), []);
    database.run_cycle_at(2 * MINUTE);
    assert!(pager.take_requests("/pager")[0].1.contains("Feed 000: overdue"));
    std::fs::remove_file(database.get_path("mail")).unwrap();
    (10..12).for_each(|minutes| _ = database.run_cycle_at(minutes * MINUTE));
    assert_eq!(pager.take_json_bodies("/pager")[0]["event_action"], "resolve");
}

#[test]
fn success_status_without_confirmation_is_a_failure() {
    let (mut database, http_server) = create_database_and_http_server("");
    database.insert_loader(1, "A", 0, 7);
    http_server.error_status_code.store(200, SeqCst);
    *http_server.response_body.lock().unwrap() = Some("<html>Sign in</html>");
    let output = database.run_cli(&["doctor", "--send-test"]);
    for webhook_name in ["slack", "teams", "pagerduty"] {
        output.assert_exit(1, &format!("FAIL webhook {webhook_name}: 127.0.0.1 returned 200 OK with no confirmation"));
    }
    *http_server.response_body.lock().unwrap() = Some("OK (not found)");
    database.run_cli(&["doctor", "--send-test"]).assert_exit(1, "FAIL heartbeat");
    database.run_cli(&["watch", "--once"]).assert_exit(1, "the heartbeat failed");
}

#[test]
fn webhook_trusts_ca_file_and_uses_proxy_variables() {
    let (database, _) = create_database_and_pager(0, "");
    let (listener, tls_config) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), generate_tls_config(database.directory.path(), &[]));
    let webhook_toml = format!(
        "[[webhook]]\nname = 'hook'\nkind = 'json'\nurl = 'https://localhost:{}/'\n",
        listener.local_addr().unwrap().port()
    );
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream =
                rustls::StreamOwned::new(rustls::ServerConnection::new(tls_config.clone()).unwrap(), socket);
            BufReader::new(&mut stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream
                .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
                .and_then(|()| std::io::copy(&mut stream, &mut std::io::sink()));
        }
    });
    database.write_config("", &webhook_toml);
    database.run_cli(&["doctor", "--send-test"]).assert_exit(1, "certificate");
    database.write_config("", &format!("{webhook_toml}ca_file = '../ca.pem'"));
    database.run_cli(&["doctor", "--send-test"]).assert_exit(0, "localhost accepted the message");

    let (proxy, proxy_url) = MockHttpServer::start_server();
    database.write_config("", "[[webhook]]\nname = 'hook'\nkind = 'json'\nurl = 'http://hook.invalid/etl'");
    let mut command = database.build_command(&["doctor", "--send-test"]);
    command.env("HTTP_PROXY", proxy_url).env_remove("NO_PROXY").env_remove("no_proxy");
    CommandOutput::from_command(&mut command).assert_exit(0, "hook.invalid accepted the message");
    assert_eq!(proxy.take_requests("http://hook.invalid/etl").len(), 1);
}
