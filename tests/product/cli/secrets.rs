//! Tests that secrets reach no journal, mail, report, log or child process, and that output files are private.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{
    CommandOutput, DAY, LOADER_TABLE, MAIL_CONFIG, MockSmtpServer, TestBackend, TestDatabase, format_fields,
};

const SECRET: &str = "hunter2!";

fn create_database(config_sections: &str) -> TestDatabase {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]);
    database.insert_loader(1, "Vendor", 30 * DAY, 7);
    database.write_config("", config_sections);
    database
}

/// Returns the output of each of `commands`, the mails that they sent and their query log.
fn collect_outputs(database: &TestDatabase, commands: &[&str]) -> String {
    let mut outputs = Vec::new();
    for command in commands.iter().chain(&["report --mail --yes", "report", "doctor", "journal --format json"]) {
        let output = database.run_cli(&command.split(' ').chain(["--log", "query.log"]).collect::<Vec<_>>());
        outputs.extend([output.stdout, output.stderr]);
    }
    let mails = database.take_mails();
    assert_eq!(mails.len(), 1);
    outputs.extend([mails[0].text_body.clone(), fs::read_to_string(database.get_path("query.log")).unwrap()]);
    outputs.concat()
}

#[test]
fn command_arguments_are_redacted_in_every_output() {
    for (arguments, script) in [
        ("'-P', 'hunter2!'", "echo \"denied: $2\""),
        ("'-Phunter2!'", "echo \"denied: ${1#-P}\""),
        ("'hunter2!'", "echo \"denied: $1\""),
        ("'--connect=Table={table};Pwd=hunter2!'", "echo \"denied: ${1##*=}\""),
    ] {
        let rule_toml = format!("[[retrigger]]\nmatch = '*'\ncommand = ['sh', 'load.sh', {arguments}, '{{name}}']");
        let database = create_database(&format!("{MAIL_CONFIG}{rule_toml}"));
        fs::write(database.get_path("load.sh"), format!("{script} | tee received; exit 1")).unwrap();
        let outputs = collect_outputs(&database, &["retrigger Vendor --dry-run", "retrigger Vendor --yes --wait"]);
        assert_eq!(fs::read_to_string(database.get_path("received")).unwrap(), format!("denied: {SECRET}\n"));
        assert!(outputs.contains("(exit status: 1): denied: ***") && !outputs.contains(SECRET), "{outputs}");
        for path in database.get_path("etltop").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let file_text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
            assert_eq!(file_text.contains(SECRET), path.ends_with("config.toml"), "{}", path.display());
        }
    }
}

#[test]
fn rule_errors_omit_arguments() {
    for (command_toml, expected_error) in [
        ("'load -P hunter2!'", "expected an array, not a string"),
        ("['load', 'Pwd={hunter2!}']", "element 2 of `command` has an unknown placeholder"),
        ("['load', '{table}/hunter2!']", "the rule uses {table}, and -x has none"),
        ("['load', '{name}/hunter2!']", "`-x***` would be read as an option"),
    ] {
        let mut database = create_database(&format!("[[retrigger]]\nmatch = '*'\ncommand = {command_toml}"));
        database.run_sql("UPDATE tb_Loaders SET LoaderName = '-x', LoaderTable = NULL");
        for arguments in [&["doctor"][..], &["retrigger", "id:1", "--yes"]] {
            let output = database.run_cli(arguments);
            let output_text = output.stdout + &output.stderr;
            assert!(output_text.contains(expected_error) && !output_text.contains(SECRET), "{output_text}");
        }
    }
}

#[test]
fn arguments_that_an_earlier_version_journaled_are_redacted() {
    let mut database = create_database(MAIL_CONFIG);
    for note in ["retrigger", "handover"] {
        database.run_cli(&["note", "Vendor", note, "--yes"]).assert_exit(0, "done");
    }
    database.run_sql(&format!("ATTACH '{}' AS state", database.get_path("etltop/state.db").display()));
    database.run_sql(
        "UPDATE state.journal SET action_name = 'retrigger', what = 'run load -P hunter2! Vendor', record = NULL, \
         detail = 'the command failed: hunter2!', output_text = 'denied: hunter2!' WHERE seq = 1",
    );
    database.run_sql(
        "UPDATE state.journal SET action_name = 'handover', record = NULL, \
         output_text = 'Handover\nWHAT WAS DONE: 1\nVendor  17:10  ana  run load -P hunter2! Vendor: done\n' WHERE seq = 2",
    );
    let outputs = collect_outputs(&database, &[]);
    for expected_text in ["run load -P *** Vendor", "denied: ***", "ana  run load -P *** Vendor: done"] {
        assert!(outputs.contains(expected_text) && !outputs.contains(SECRET), "{outputs}");
    }
}

const SECRET_VARIABLES: [(&str, &str); 6] = [
    ("ADO_STRING", "Server=etl01;User ID=ana;Password=hunter2!"),
    ("DATABASE_URL", "mssql+pyodbc://ana:hunter2!@etl01/EDW"),
    ("ETLTOP_PASSWORD", SECRET),
    ("ETLTOP_SMTP_PASSWORD", ""),
    ("RELAY_LOGIN", SECRET),
    ("SQLCMDPASSWORD", SECRET),
];

/// Runs etltop with `SECRET_VARIABLES`. Returns those that are in the file `environment`, which a child process writes.
fn list_inherited_variables(database: &TestDatabase, arguments: &[&str]) -> Vec<&'static str> {
    let mut command = database.build_command(arguments);
    CommandOutput::from_command(command.envs(SECRET_VARIABLES).env("PUBLIC_URL", "sqlserver://ana@etl01:1433/EDW"));
    let environment_text = fs::read_to_string(database.get_path("environment")).unwrap();
    assert!(environment_text.contains("PUBLIC_URL="));
    SECRET_VARIABLES
        .iter()
        .map(|(name, _)| *name)
        .filter(|name| environment_text.contains(&format!("{name}=")))
        .collect()
}

#[test]
fn child_processes_inherit_only_the_secrets_that_they_need() {
    let (_smtp_server, smtp_address) = MockSmtpServer::start_server();
    let mail_toml = MAIL_CONFIG.replace("file:../mail", &format!("smtp://ana@{smtp_address}?tls=required"))
        + "password_command = ['sh', '-c', 'env > environment; echo \"$RELAY_LOGIN\"']\n";
    let rule_toml = "[[retrigger]]\nmatch = '*'\ncommand = ['sh', '-c', 'env | tee environment | grep PASSWORD']\n";
    let database = create_database(&format!("{mail_toml}{rule_toml}"));
    assert_eq!(list_inherited_variables(&database, &["report", "--mail", "--yes"]), ["RELAY_LOGIN"]);
    let retrigger_arguments = ["retrigger", "Vendor", "--yes", "--wait"];
    assert_eq!(list_inherited_variables(&database, &retrigger_arguments), [""; 0]);

    database.write_config("", &format!("{mail_toml}{rule_toml}pass_env = ['SQLCMDPASSWORD']"));
    assert_eq!(list_inherited_variables(&database, &retrigger_arguments), ["SQLCMDPASSWORD"]);
    let output_text = format_fields(&database.run_cli_json(&["journal"])["entries"], &["output"]).remove(0);
    assert!(output_text.contains("=***") && !output_text.contains(SECRET), "{output_text}");
}

#[test]
fn output_files_are_private_even_if_they_exist() {
    let database = create_database("");
    let get_mode = |file_name| database.get_path(file_name).metadata().unwrap().permissions().mode() & 0o777;
    for _ in ["new files", "existing files"] {
        database.run_cli(&["report", "-o", "report.md", "--log", "query.log"]).assert_exit(0, "");
        assert!(!fs::read_to_string(database.get_path("report.md")).unwrap().contains("stale text"));
        for file_name in ["report.md", "query.log"] {
            assert_eq!(get_mode(file_name), 0o600, "{file_name}");
            fs::write(database.get_path(file_name), "stale text\n".repeat(1_000)).unwrap();
            fs::set_permissions(database.get_path(file_name), Permissions::from_mode(0o666)).unwrap();
        }
    }
    database.run_cli(&["report", "-o", "/dev/stdout"]).assert_exit(0, "# Handover");
}
