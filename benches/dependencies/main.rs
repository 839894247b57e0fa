//! Scores the inferred edges and the deadline warnings, and times the graph, on generated warehouses
//! (`docs/dependencies.md`): `cargo bench --bench dependencies [-- SECTION... SEED...]`.
//! Tune with seeds below 300, so that the
//! default seeds remain a holdout set.
#![allow(clippy::print_stdout, clippy::unwrap_used)]

mod deadlines;
mod graph;
mod warehouse;

#[path = "../detectors/random_sampler.rs"]
#[expect(dead_code, reason = "the detector benchmark uses the rest")]
mod random_sampler;

const HOLDOUT_SEEDS: [u64; 3] = [401, 402, 403];

fn main() {
    let mut seeds: Vec<u64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    if seeds.is_empty() {
        seeds = HOLDOUT_SEEDS.into();
    }
    let is_selected = |section_name: &str| {
        let mut section_names =
            std::env::args().skip(1).filter(|argument| argument.starts_with(char::is_alphabetic)).peekable();
        section_names.peek().is_none() || section_names.any(|name| name == section_name)
    };
    if is_selected("inference") {
        graph::score_inference(&seeds);
    }
    if is_selected("cost") {
        graph::measure_graph_cost(seeds[0]);
    }
    if is_selected("deadlines") {
        deadlines::score_deadlines(&seeds);
    }
}
