//! Tests of the harness itself. Most boot real clusters; those in `input` never do.

mod checks;
mod cleanup;
mod evidence;
mod faults;
mod fleet;
mod images;
mod input;
mod kept;
mod library;
mod logs;
mod mistakes;
mod sharing;
mod support;
mod trouble;
mod warnings;
mod writes;
