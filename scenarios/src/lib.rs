//! Embeds the built-in scenarios, because `cargo install` installs no data files.

/// The reproductions and the examples, named by their paths in the repository.
#[derive(rust_embed::Embed)]
#[folder = "."]
#[prefix = "scenarios/"]
#[include = "*.yaml"]
#[include = "examples/*"]
#[exclude = "*hubspoke-out/*"]
pub struct ScenarioFiles;
