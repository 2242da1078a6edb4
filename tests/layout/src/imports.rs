//! Finds which files of a crate name which others. A method that is defined away from its type is
//! called with no path, so such calls are not seen.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// A path from the root of the crate, such as `["job", "plan"]`.
type ModulePath = Vec<String>;

/// Each group of modules that import each other, directly or not.
pub fn circles(source: &Path) -> Vec<Vec<String>> {
    let mut files = BTreeMap::new();
    list_files(source, &[], &mut files);
    let mut graph = DiGraphMap::<&ModulePath, ()>::new();
    for (module, file) in &files {
        let mut finder = PathFinder { module: module.clone(), found: Vec::new() };
        finder.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
        for path in finder.found {
            let containing = files.keys().filter(|candidate| path.starts_with(candidate));
            graph.add_edge(module, containing.max_by_key(|candidate| candidate.len()).unwrap(), ());
        }
    }
    let names = |group: Vec<&ModulePath>| {
        let mut names: Vec<_> = group.iter().map(|module| module.join("::")).collect();
        names.sort();
        names
    };
    tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1).map(names).collect()
}

fn list_files(folder: &Path, module: &[String], files: &mut BTreeMap<ModulePath, PathBuf>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_folder_root = ["lib", "main", "mod"].contains(&name.as_str());
        let child = [module, &[name]].concat();
        if path.is_dir() {
            list_files(&path, &child, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(if is_folder_root { module.to_vec() } else { child }, path);
        }
    }
}

struct PathFinder {
    /// The module being visited, inline ones included.
    module: ModulePath,
    found: Vec<ModulePath>,
}

impl PathFinder {
    /// A path into another crate comes out as an item of this module, which is harmless.
    fn add(&mut self, segments: impl IntoIterator<Item = String>) {
        let mut path = self.module.clone();
        for segment in segments {
            match segment.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(segment),
            }
        }
        self.found.push(path);
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(with(&name.ident)),
            UseTree::Rename(rename) => self.add(with(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix.to_vec()),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_tree(prefix, tree);
                }
            }
        }
    }
}

impl Visit<'_> for PathFinder {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is a variable or was imported, even if a module has the same name.
        if path.segments.len() > 1 {
            self.add(path.segments.iter().map(|segment| segment.ident.to_string()));
        }
        visit::visit_path(self, path);
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
