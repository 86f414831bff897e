//! Shows on a terminal what a run is busy with. The library alone never draws it.

#[cfg(feature = "cli")]
pub use drawn::Spinner;
#[cfg(not(feature = "cli"))]
pub use hidden::Spinner;

#[cfg(feature = "cli")]
mod drawn {
    use std::time::Duration;

    use indicatif::{ProgressBar, ProgressStyle};

    pub struct Spinner(ProgressBar);

    impl Spinner {
        pub fn new(is_shown: bool) -> Self {
            let look = ProgressStyle::with_template("  {spinner}    {elapsed:>7}  {wide_msg}");
            match look {
                Ok(look) if is_shown => Self(ProgressBar::new_spinner().with_style(look)),
                _ => Self(ProgressBar::hidden()),
            }
        }

        pub fn busy(&self, with: &str) {
            self.0.reset();
            self.0.set_message(with.to_owned());
            if !self.0.is_hidden() {
                self.0.enable_steady_tick(Duration::from_millis(120));
            }
        }

        pub fn make_way_for(&self, print: impl FnOnce()) {
            self.0.suspend(print);
        }

        pub fn clear(&self) {
            self.0.finish_and_clear();
        }
    }
}

#[cfg(not(feature = "cli"))]
mod hidden {
    pub struct Spinner;

    impl Spinner {
        pub fn new(_is_shown: bool) -> Self {
            Self
        }

        pub fn busy(&self, _with: &str) {}

        pub fn make_way_for(&self, print: impl FnOnce()) {
            print();
        }

        pub fn clear(&self) {}
    }
}
