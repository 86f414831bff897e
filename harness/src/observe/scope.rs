//! Resolves the names of steps and watches. A stack's steps have their own scope, so their names cannot replace the
//! scenario's.

use std::sync::{Arc, Weak};

use super::logs::LogFollowers;

/// The scope of one running list of steps: the scenario's own, or those of one call to a stack.
#[derive(Clone, Default)]
pub struct NameScope(Arc<LogFollowers>);

impl NameScope {
    /// The logs that are followed for this scope's checks, until the scope is dropped.
    pub(super) fn followers(&self) -> &LogFollowers {
        &self.0
    }
}

/// The step that defines a name.
#[derive(Clone, Copy)]
pub struct NameOwner<'a> {
    pub scope: &'a NameScope,
    /// The step is in the second or a later round of a `repeat`.
    pub is_repeating: bool,
    /// The step is in any round of a `repeat`.
    pub is_in_repeat: bool,
}

struct NamedValue<T> {
    name: String,
    scope: Weak<LogFollowers>,
    is_in_repeat: bool,
    value: T,
}

/// Values by name and scope, in the order of insertion.
pub struct ScopedNames<T>(Vec<NamedValue<T>>);

impl<T> Default for ScopedNames<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> NamedValue<T> {
    fn is_in(&self, scope: &NameScope) -> bool {
        self.scope.as_ptr() == Arc::as_ptr(&scope.0)
    }
}

impl<T> ScopedNames<T> {
    pub fn insert(&mut self, name: &str, owner: NameOwner, value: T) {
        let is_own = |entry: &NamedValue<T>| entry.name == name && entry.is_in(owner.scope);
        // A name that contains a loop counter may happen to equal the name of a step outside the `repeat`.
        if owner.is_repeating && self.0.iter().any(|entry| is_own(entry) && !entry.is_in_repeat) {
            return;
        }
        let has_ended = |entry: &NamedValue<T>| entry.name == name && entry.scope.strong_count() == 0;
        self.0.retain(|entry| !is_own(entry) && !has_ended(entry));
        let scope = Arc::downgrade(&owner.scope.0);
        self.0.push(NamedValue { name: name.into(), scope, is_in_repeat: owner.is_in_repeat, value });
    }

    /// The value in `scope`, or else the latest in any scope, because a scenario may refer to a step of its stack.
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
    fn a_name_resolves_in_its_own_scope_first_and_then_in_any_other() {
        let (scenario, stack) = (NameScope::default(), NameScope::default());
        let mut names = ScopedNames::default();
        names.insert("start", outside_a_repeat(&scenario), "the scenario's");
        names.insert("start", outside_a_repeat(&stack), "the stack's");
        names.insert("only", outside_a_repeat(&stack), "lent");
        assert_eq!(names.get("start", &stack), Some(&"the stack's"));
        drop(stack);
        assert_eq!(names.get("start", &scenario), Some(&"the scenario's"));
        assert_eq!(names.get("only", &scenario), Some(&"lent"));
    }

    #[test]
    fn a_round_replaces_the_previous_round_but_no_step_outside_the_repeat() {
        let scope = NameScope::default();
        let round = |number: u32| NameOwner { scope: &scope, is_repeating: number > 0, is_in_repeat: true };
        let mut names = ScopedNames::default();
        names.insert("step-1", outside_a_repeat(&scope), 99);
        for number in 0..3 {
            names.insert("each", round(number), number);
            names.insert(&format!("step-{number}"), round(number), number);
        }
        assert_eq!(["each", "step-1", "step-2"].map(|name| names.get(name, &scope)), [Some(&2), Some(&99), Some(&2)]);
    }
}
