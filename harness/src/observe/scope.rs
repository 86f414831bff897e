//! The names of steps and watches. A stack's steps have their own, so they cannot replace the scenario's.

use std::sync::{Arc, Weak};

use super::logs::Followers;

/// One list of steps as it is played: the scenario's own, or those of one call to a stack.
#[derive(Clone, Default)]
pub struct NameScope(Arc<Followers>);

impl NameScope {
    /// The logs that are followed for its checks, for as long as it lives.
    pub(super) fn followers(&self) -> &Followers {
        &self.0
    }
}

/// The step that gives a name.
#[derive(Clone, Copy)]
pub struct NameOwner<'a> {
    pub scope: &'a NameScope,
    /// It is in a later round of a `repeat`.
    pub is_repeating: bool,
    /// It is in any round of one.
    pub is_in_repeat: bool,
}

struct Entry<T> {
    name: String,
    scope: Weak<Followers>,
    is_in_repeat: bool,
    value: T,
}

/// Things by name and scope, the latest last.
pub struct Named<T>(Vec<Entry<T>>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Entry<T> {
    fn is_in(&self, scope: &NameScope) -> bool {
        self.scope.as_ptr() == Arc::as_ptr(&scope.0)
    }
}

impl<T> Named<T> {
    pub fn insert(&mut self, name: &str, owner: NameOwner, value: T) {
        let is_own = |entry: &Entry<T>| entry.name == name && entry.is_in(owner.scope);
        // A name with a counter in it may happen to be that of a step outside the `repeat`.
        if owner.is_repeating && self.0.iter().any(|entry| is_own(entry) && !entry.is_in_repeat) {
            return;
        }
        let has_ended = |entry: &Entry<T>| entry.name == name && entry.scope.strong_count() == 0;
        self.0.retain(|entry| !is_own(entry) && !has_ended(entry));
        let scope = Arc::downgrade(&owner.scope.0);
        self.0.push(Entry { name: name.into(), scope, is_in_repeat: owner.is_in_repeat, value });
    }

    /// That of `scope` itself, or else the latest of any: a scenario may name a step of its stack.
    pub fn get(&self, name: &str, scope: &NameScope) -> Option<&T> {
        let named = || self.0.iter().filter(|entry| entry.name == name);
        Some(&named().find(|entry| entry.is_in(scope)).or_else(|| named().next_back())?.value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|entry| &entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outside_a_repeat(scope: &NameScope) -> NameOwner<'_> {
        NameOwner { scope, is_repeating: false, is_in_repeat: false }
    }

    #[test]
    fn a_stack_has_its_own_names_and_lends_those_that_the_scenario_lacks() {
        let (scenario, stack) = (NameScope::default(), NameScope::default());
        let mut names = Named::default();
        names.insert("start", outside_a_repeat(&scenario), "the scenario's");
        names.insert("start", outside_a_repeat(&stack), "the stack's");
        names.insert("only", outside_a_repeat(&stack), "lent");
        assert_eq!(names.get("start", &stack), Some(&"the stack's"));
        drop(stack);
        assert_eq!(names.get("start", &scenario), Some(&"the scenario's"));
        assert_eq!(names.get("only", &scenario), Some(&"lent"));
    }

    #[test]
    fn a_round_replaces_the_round_before_and_no_step_outside() {
        let scope = NameScope::default();
        let round = |number: u32| NameOwner { scope: &scope, is_repeating: number > 0, is_in_repeat: true };
        let mut names = Named::default();
        names.insert("step-1", outside_a_repeat(&scope), 99);
        for number in 0..3 {
            names.insert("each", round(number), number);
            names.insert(&format!("step-{number}"), round(number), number);
        }
        assert_eq!(["each", "step-1", "step-2"].map(|name| names.get(name, &scope)), [Some(&2), Some(&99), Some(&2)]);
    }
}
