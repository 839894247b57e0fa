//! Tests that a journal entry from a newer version is skipped and reported.

use crate::support::{DAY, LOADER_TABLE, PtyProcess, TestBackend, TestDatabase, format_fields};

#[test]
fn entries_of_unknown_kind_are_skipped_with_notice() {
    let mut database = TestDatabase::new(TestBackend::Sqlite, &[LOADER_TABLE]);
    database.insert_loader(1, "Vendor", 30 * DAY, 7);
    for note in ["action", "outcome", "payload", "known"] {
        database.run_cli(&["note", "Vendor", note, "--yes"]).assert_exit(0, "done");
    }
    database.run_sql(&format!("ATTACH '{}' AS state", database.get_path("etltop/state.db").display()));
    for (assignment, sequence) in
        ["action_name = 'review'", "outcome = 'deferred'", r#"record = '{"review":{}}'"#].iter().zip(1..)
    {
        database.run_sql(&format!("UPDATE state.journal SET {assignment} WHERE seq = {sequence}"));
    }
    let notice = "skipped 3 journal entries of an unknown kind";
    let output = database.run_cli(&["journal", "--format", "json"]);
    assert_eq!(format_fields(&output.assert_exit(0, notice).parse_json()["entries"], &["what"]), ["note: known"]);
    database.run_cli(&["report"]).assert_exit(0, notice);

    let mut console = PtyProcess::spawn_command(&database.build_command(&[]), 120, 30);
    console.wait_for_text(notice);
    database.run_cli(&["mute", "Vendor", "3h", "--yes"]).assert_exit(0, "done");
    console.wait_for_text("muted").wait_for_text(notice);
}
