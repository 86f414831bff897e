//! Tests of the harness itself. All but those in `input` boot real clusters.

mod checks;
mod cleanup;
mod evidence;
mod faults;
mod fleet;
mod images;
mod input;
mod kept;
mod library;
mod sharing;
mod support;
mod trouble;
mod writes;
