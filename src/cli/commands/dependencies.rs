//! Lists the edges of the dependency graph, or the loads upstream and downstream of one loader.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::actions::{ActionRejection, find_subject_by_name};
use crate::assess::Assessment;
use crate::cli::args::{DependenciesArgs, DependenciesFormat};
use crate::cli::output::{
    EXIT_UNKNOWN, format_cell, print_error, print_source_errors, write_json, write_server_table, write_stdout,
};
use crate::cli::servers::{assess_server, read_servers_in_parallel};
use crate::config::Settings;
use crate::domain::{DependencyOrigin, Severity, format_count, sanitize_line};
use crate::monitor::ReadScope;
use crate::present::{DependencyLine, format_duration, format_server_prefix, write_csv_objects};

const DEPENDENCY_FIELDS: [&str; 4] = ["server", "loader", "upstream", "origin"];

/// The listed nodes of one server.
struct Listing<'a> {
    assessment: &'a Assessment,
    selected_index: Option<usize>,
    lines: Vec<DependencyLine>,
}

impl<'a> Listing<'a> {
    /// Returns the loader name, the upstream name and the origin of each edge between two listed nodes.
    fn list_edges(&self) -> Vec<(&'a str, &'a str, DependencyOrigin)> {
        let assessment = self.assessment;
        let get_name = |index| assessment.get_graph_node(index).name;
        let listed_indexes: HashSet<_> = self.lines.iter().map(|line| line.node_index).collect();
        let edges = self.lines.iter().flat_map(|line| {
            assessment.get_complete_dag().upstream_edges[line.node_index].iter().map(|edge| (line.node_index, edge))
        });
        let listed_edges = edges.filter(|(_, edge)| listed_indexes.contains(&edge.node_index));
        listed_edges.map(|(index, edge)| (get_name(index), get_name(edge.node_index), edge.origin)).collect()
    }

    fn list_critical_path(&self) -> Vec<&'a str> {
        let indexes = self.selected_index.map_or_default(|index| self.assessment.find_critical_path(index));
        indexes.into_iter().map(|index| self.assessment.get_graph_node(index).name).collect()
    }

    fn write_inferred_sections(&self, writer: &mut dyn Write) -> io::Result<()> {
        let (mut edges, settings) = (self.list_edges(), &self.assessment.settings);
        edges.retain(|(.., origin)| *origin == DependencyOrigin::Inferred);
        // JSON's escapes are valid in TOML, and leave no control character for the terminal.
        let quote_text = |text: &str| Value::from(sanitize_line(text).as_ref()).to_string();
        for loader_edges in edges.chunk_by(|left, right| left.0 == right.0) {
            let is_one_of_several = settings.server_flags.first().is_some_and(|flag| flag == "--server");
            let server_line =
                if is_one_of_several { format!("server = {}\n", quote_text(&settings.name)) } else { String::new() };
            let upstream_names: Vec<_> = loader_edges.iter().map(|(_, name, _)| quote_text(name)).collect();
            writeln!(
                writer,
                "\n[[dependency]]\n{server_line}match = {}\nupstream = [{}]",
                quote_text(loader_edges[0].0),
                upstream_names.join(", ")
            )?;
        }
        Ok(())
    }
}

fn write_tables(writer: &mut dyn Write, assessments: &[Assessment], listings: &[Listing]) -> io::Result<()> {
    let edges: Vec<_> = listings
        .iter()
        .flat_map(|listing| listing.list_edges().into_iter().map(|edge| (listing.assessment, edge)))
        .collect();
    if edges.is_empty() {
        return writeln!(writer, "No dependency is known. Declare one with [[dependency]] in the config.");
    } else if listings[0].selected_index.is_none() {
        let rows = edges.iter().map(|(assessment, (name, upstream_name, origin))| {
            (*assessment, [(*name).into(), (*upstream_name).into(), origin.to_string()])
        });
        write_server_table(writer, assessments, ["LOADER", "UPSTREAM", "ORIGIN"], rows)?;
    } else {
        let rows = listings.iter().flat_map(|Listing { assessment, lines, .. }| {
            lines.iter().map(|line| {
                let name = assessment.get_graph_node(line.node_index).name.into();
                let relation = format_cell(line.relation.map(|relation| relation.to_string()));
                let [duration, upstream_text, sla_text] = [
                    line.duration.map(format_duration),
                    Some(line.upstream_text.clone()).filter(|text| !text.is_empty()),
                    line.sla_text.clone(),
                ]
                .map(format_cell);
                (*assessment, [relation, name, line.state_text.clone(), duration, upstream_text, sla_text])
            })
        });
        write_server_table(writer, assessments, ["RELATION", "LOADER", "STATE", ">TAKES", "AFTER", "SLA"], rows)?;
        for listing in listings {
            let path_text = format!(
                "{}Critical path: {}",
                format_server_prefix(assessments, listing.assessment),
                listing.list_critical_path().join(" → ")
            );
            writeln!(writer, "\n{}", sanitize_line(&path_text))?;
        }
    }
    match edges.iter().filter(|(_, (.., origin))| *origin == DependencyOrigin::Inferred).count() {
        0 => Ok(()),
        edge_count => writeln!(
            writer,
            "\n{} inferred from the history. To accept, add the output of `--format toml` to the config.",
            format_count(edge_count, "edge")
        ),
    }
}

pub fn run_dependencies(server_settings: &[Arc<Settings>], args: &DependenciesArgs) -> Result<u8> {
    let assessments =
        read_servers_in_parallel(server_settings, |settings| assess_server(settings, ReadScope::HistoryWindow));
    print_source_errors(&assessments);
    let mut is_complete = assessments.iter().all(|assessment| assessment.snapshot.is_live());
    let (mut listings, mut lookup_error) = (Vec::new(), None);
    for assessment in &assessments {
        if let Some(problem) = assessment.dependency_graph.find_graph_problem() {
            print_error(&(format_server_prefix(&assessments, assessment) + &problem.format_detail()));
            is_complete &= problem.severity == Severity::Warning;
        }
        let find_index = |name: &String| {
            assessment.find_unmonitored_node(name).map_or_else(
                || {
                    Ok(assessment
                        .find_node_index(find_subject_by_name(assessment, name)?)
                        .ok_or_else(|| format!("{name} is not a loader"))?)
                },
                Ok::<_, ActionRejection>,
            )
        };
        match args.loader_name.as_ref().map(find_index).transpose() {
            Ok(selected_index) => listings.push(Listing {
                assessment,
                selected_index,
                lines: assessment.list_dependency_lines(selected_index),
            }),
            Err(rejection) => lookup_error = Some(rejection),
        }
    }
    if let Some(rejection) = lookup_error.filter(|_| listings.is_empty()) {
        return Err(rejection.into());
    }
    let json_edges = listings.iter().flat_map(|listing| {
        let server_name = &listing.assessment.snapshot.server_name;
        listing.list_edges().into_iter().map(move |(name, upstream_name, origin)| json!({ "server": server_name, "loader": name, "upstream": upstream_name, "origin": origin }))
    });
    write_stdout(|writer| match args.format {
        DependenciesFormat::Json => {
            let critical_path = Vec::from_iter(listings.iter().flat_map(Listing::list_critical_path));
            write_json(
                writer,
                &json!({ "dependencies": json_edges.collect::<Value>(), "critical_path": critical_path }),
            )
        }
        DependenciesFormat::Csv => write_csv_objects(writer, &DEPENDENCY_FIELDS, json_edges),
        DependenciesFormat::Toml => listings.iter().try_for_each(|listing| listing.write_inferred_sections(writer)),
        DependenciesFormat::Table => write_tables(writer, &assessments, &listings),
    })?;
    Ok(if is_complete { 0 } else { EXIT_UNKNOWN })
}
