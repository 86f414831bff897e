//! Tests of the harness itself. Most boot real clusters; `ci/test-without-docker` runs those that do not.

mod attach;
mod checks;
mod cleanup;
mod directories;
mod evidence;
mod existing;
mod faults;
mod fleet;
mod hosts;
mod images;
mod input;
mod kept;
mod layout;
mod library;
mod logs;
mod mistakes;
mod output;
mod released;
mod sharing;
mod steps;
mod support;
mod trouble;
mod versions;
mod warnings;
mod writes;
