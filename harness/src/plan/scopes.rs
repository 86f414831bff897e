//! Keeps the params and images of a run's stacks apart, because two stacks may use one name for different things.
//!
//! The first stack that has a name uses it as the key. In a later stack, the key is `CLUSTER/NAME`.

use indexmap::IndexMap;

use crate::error::Result;
use crate::options::Assignment;
use crate::params::Vars;
use crate::spec::{ImageSpec, Scenario, Stack};

/// A stack, and the cluster that it was chosen for. The default stack has none.
pub struct ChosenStack<'a> {
    pub cluster: Option<&'a str>,
    pub stack: &'a Stack,
}

#[derive(Clone, Debug, Default)]
pub struct StackScopes {
    /// The params of all stacks, by key.
    pub params: Vars,
    /// The images of the scenario and of all stacks, by key.
    pub images: IndexMap<String, ImageSpec>,
    /// Each stack's own params and image names, by the cluster that it was chosen for.
    own: IndexMap<Option<String>, Vars>,
}

impl StackScopes {
    pub fn resolve(scenario: &Scenario, stacks: &[ChosenStack], set: &[Assignment]) -> Result<Self> {
        let mut scopes = Self { images: scenario.file.images.clone(), ..Self::default() };
        for &ChosenStack { cluster, stack } in stacks {
            let mut own = Vars { allowed: stack.allowed.clone().into(), ..Vars::default() };
            own.insert_all(&stack.source.at("params"));
            own.apply_flags(set, &stack.source, cluster)?;
            for (name, value) in own.all() {
                let is_taken = scopes.params.has(name);
                if let Some(key) = key(name, cluster, is_taken) {
                    scopes.params.insert(&key, value);
                }
            }
            // A scenario's image replaces every stack's on purpose.
            for (name, image) in stack.images.iter().filter(|(name, _)| !scenario.file.images.contains_key(*name)) {
                own.image_keys.extend(scopes.add_image(image, cluster).map(|key| (name.clone(), key)));
            }
            scopes.own.insert(cluster.map(Into::into), own);
        }
        scopes.add_image(&ImageSpec::git_server(), None);
        Ok(scopes)
    }

    /// Replaces every image that has the name of `new`, a variant's image. Returns false if there is none.
    pub fn replace_image(&mut self, new: &ImageSpec) -> bool {
        let mut is_known = false;
        for image in self.images.values_mut().filter(|image| image.name == new.name) {
            *image = image.replaced_by(new);
            is_known = true;
        }
        is_known
    }

    /// Returns the image's key. Stacks with identical images share one key.
    fn add_image(&mut self, image: &ImageSpec, cluster: Option<&str>) -> Option<String> {
        if let Some((key, _)) = self.images.iter().find(|(_, other)| is_same_image(image, other)) {
            return Some(key.clone());
        }
        let key = key(&image.name, cluster, self.images.contains_key(&image.name))?;
        self.images.insert(key.clone(), image.clone());
        Some(key)
    }

    /// The params in scope for the steps of `cluster`'s stack: its own, and then those of the other stacks.
    pub fn of(&self, cluster: &str) -> Vars {
        let own = self.own.get(&Some(cluster.to_owned())).or(self.own.get(&None));
        let mut vars = own.cloned().unwrap_or_default();
        vars.fill_from(&self.params);
        vars
    }
}

/// The default stack comes after another only if no cluster runs it, and then it needs no key.
fn key(name: &str, cluster: Option<&str>, is_taken: bool) -> Option<String> {
    if is_taken { cluster.map(|cluster| format!("{cluster}/{name}")) } else { Some(name.into()) }
}

fn is_same_image(one: &ImageSpec, other: &ImageSpec) -> bool {
    // A binary that is not in its stack's directory is searched for in the same places for both stacks.
    let local_binary = |image: &ImageSpec| image.dir.join(image.binary.as_ref()?).canonicalize().ok();
    let in_other_dir = ImageSpec { dir: other.dir.clone(), ..one.clone() };
    in_other_dir == *other && local_binary(one) == local_binary(other)
}
