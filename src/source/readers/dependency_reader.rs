//! Reads the dependencies that a source lists, and those that its Agent job steps imply.

use std::sync::{Arc, LazyLock};

use regex_lite::Regex;

use crate::config::SourceRole;
use crate::db::Result;
use crate::domain::{DependencyOrigin, NamedDependency};
use crate::source::poll_context::PollContext;
use crate::source::query::{QueryBuilder, check_row_limit, decode_text};
use crate::source::schema::SourceMapping;

const MAX_DEPENDENCY_ROWS: usize = 100_000;

/// Matches a comment, a string, or a call of `sp_start_job` up to its literal job name or ID, which it captures.
static JOB_START_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?is)--[^\n]*|/\*.*?\*/|'[^']*'|\bsp_start_job\]?\s*(?:@\w+\s*=\s*N?'(?:[^']|'')*'\s*,\s*)*?(?:@job_(?:name|id)\s*=\s*)?(?:N?'((?:[^']|'')*)'|\[([^\]]*)\])",
    )
    .expect("JOB_START_PATTERN is a valid regex")
});

/// Returns the jobs that the T-SQL `command` starts. A job whose name is in a variable cannot be known.
fn list_started_jobs(command: &str) -> impl Iterator<Item = String> {
    JOB_START_PATTERN
        .captures_iter(command)
        .filter_map(|captures| Some(captures.get(1).or(captures.get(2))?.as_str().trim().replace("''", "'")))
}

fn read_role(
    poll_context: &mut PollContext,
    mapping: &SourceMapping,
    source_role: SourceRole,
    origin: DependencyOrigin,
) -> Result<Vec<NamedDependency>> {
    let Some(role) = mapping.get_role(source_role)? else { return Ok(Vec::new()) };
    let query = QueryBuilder::new(role, poll_context.lock_mode).build_all_rows_query(MAX_DEPENDENCY_ROWS + 1);
    let rows = poll_context.connection.fetch_rows(&query)?;
    check_row_limit(rows.len(), MAX_DEPENDENCY_ROWS, source_role)?;
    let mut dependencies = Vec::new();
    for row in rows {
        let Some(name) = decode_text(&row[0]) else { continue };
        if source_role == SourceRole::JobCommands {
            let build_dependency = |job_name| NamedDependency { name: job_name, upstream_name: name.clone(), origin };
            dependencies.extend(list_started_jobs(&row[1].to_text().unwrap_or_default()).map(build_dependency));
        } else {
            dependencies.extend(decode_text(&row[1]).map(|upstream_name| NamedDependency {
                name,
                upstream_name,
                origin,
            }));
        }
    }
    Ok(dependencies)
}

/// Replaces `published_dependencies` if the source's dependencies have changed.
pub fn read_dependencies(
    poll_context: &mut PollContext,
    mapping: &SourceMapping,
    published_dependencies: &mut Option<Arc<Vec<NamedDependency>>>,
) -> Result<()> {
    let mut dependencies = Vec::new();
    for source_role in [SourceRole::Dependencies, SourceRole::JobCommands] {
        let is_declared = source_role == SourceRole::Dependencies && !mapping.is_built_in;
        let origin = if is_declared { DependencyOrigin::Source } else { DependencyOrigin::Discovered };
        match read_role(poll_context, mapping, source_role, origin) {
            // A login that cannot read the metadata can still monitor the runs. `doctor` reports the role.
            Err(error) if !is_declared && error.is_permanent_error() => {}
            result => dependencies.extend(result?),
        }
    }
    dependencies.sort_unstable();
    if published_dependencies.as_deref() != Some(&dependencies) {
        *published_dependencies = Some(Arc::new(dependencies));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executed_calls_with_a_literal_name_start_a_job() {
        let command = "EXEC msdb.dbo.sp_start_job N'A'; exec [sp_start_job] @job_name = 'Ann''s load', @step_name = 'x'\n\
            -- EXEC sp_start_job 'Comment'\n/* sp_start_job 'Block' */ PRINT 'sp_start_job ''Text'' ';\n\
            EXEC sp_start_job @step_name = 'Second', @job_name = N'B -- 2'; EXEC sp_start_job @name; EXEC sp_start_job [C]";
        assert_eq!(Vec::from_iter(list_started_jobs(command)), ["A", "Ann's load", "B -- 2", "C"]);
    }
}
