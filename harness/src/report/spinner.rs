//! Shows a spinner with the run's current activity. Without the `cli` feature it does nothing.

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
            let style = ProgressStyle::with_template("  {spinner}    {elapsed:>7}  {wide_msg}");
            match style {
                Ok(style) if is_shown => Self(ProgressBar::new_spinner().with_style(style)),
                _ => Self(ProgressBar::hidden()),
            }
        }

        pub fn set_activity(&self, activity: &str) {
            self.0.reset();
            self.0.set_message(activity.to_owned());
            if !self.0.is_hidden() {
                self.0.enable_steady_tick(Duration::from_millis(120));
            }
        }

        /// Replaces the text, and keeps the elapsed time.
        pub fn set_detail(&self, detail: &str) {
            self.0.set_message(detail.to_owned());
        }

        pub fn suspend(&self, print: impl FnOnce()) {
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

        pub fn set_activity(&self, _with: &str) {}

        pub fn set_detail(&self, _detail: &str) {}

        pub fn suspend(&self, print: impl FnOnce()) {
            print();
        }

        pub fn clear(&self) {}
    }
}
