//! Imports point one way: down the library's layers, and in no circle inside any folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, Meta, UseTree, Visibility};

/// From the top down. A module may import only those that come after it.
#[rustfmt::skip]
const LAYERS: &[&str] = &[
    // The public face.
    "internal",
    "blocking", "testing", "lock", "client", "segmented", "multi", "election", "once", "semaphore",
    "rwlock", "mutex", "guard",
    // What a call passes through on its way to the server.
    "handle", "driver", "state", "backend", "telemetry", "protocol",
    // The basics.
    "background", "runtime", "waker", "sync", "clock", "owner", "limits", "error", "hint",
];

/// The path of a module or an item, from the crate's root.
type Names = Vec<String>;

/// Walks a crate's modules, skipping those for tests, and notes the paths that each one names.
#[derive(Default)]
struct Imports {
    source: PathBuf,
    /// The module being walked.
    module: Names,
    modules: BTreeSet<Names>,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<Names, Names>,
    /// A module, and a path that it names. A re-export counts only where its name is used.
    found: BTreeSet<(Names, Names)>,
}

impl Imports {
    fn of(root: &Path) -> Self {
        let mut imports = Self { source: root.parent().unwrap().into(), ..Self::default() };
        imports.walk(root);
        assert!(imports.modules.len() > 1, "no modules were found");
        imports
    }

    fn walk(&mut self, file: &Path) {
        let text = fs::read_to_string(file).unwrap_or_else(|e| panic!("{}: {e}", file.display()));
        self.visit_file(&syn::parse_file(&text).expect("the file is valid Rust"));
    }

    fn absolute(&self, path: &[String]) -> Names {
        let mut names = self.module.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => names.clear(),
                "super" => drop(names.pop()),
                "self" => {}
                _ => names.push(segment.clone()),
            }
        }
        names
    }

    fn note(&mut self, path: &[String]) {
        let names = self.absolute(path);
        // Outside a `use`, a module's bare name is a variable's, or is part of `pub(crate)`.
        if !names.is_empty() && !self.modules.contains(&names) {
            self.found.insert((self.module.clone(), names));
        }
    }

    fn note_use(&mut self, tree: &UseTree, mut path: Names, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.note_use(&step.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                let note = |tree| self.note_use(tree, path.clone(), is_reexport);
                return group.items.iter().for_each(note);
            }
            UseTree::Name(used) => (used.ident.to_string(), used.ident.to_string()),
            UseTree::Rename(used) => (used.ident.to_string(), used.rename.to_string()),
            UseTree::Glob(_) => ("*".to_owned(), "*".to_owned()),
        };
        path.push(name);
        let target = self.absolute(&path);
        self.aliases.insert(self.absolute(&[alias]), target.clone());
        if !is_reexport || !target.starts_with(&self.module) {
            self.found.insert((self.module.clone(), target));
        }
    }

    /// The module that defines what a path names, and the item's name there.
    fn home<'a>(&'a self, path: &'a [String]) -> (&'a [String], &'a str) {
        let depth = (1..=path.len()).take_while(|&n| self.modules.contains(&path[..n])).count();
        let alias = path
            .get(..=depth)
            .and_then(|name| self.aliases.get(name).filter(|target| !target.starts_with(name)));
        let item = path.get(depth).map_or("self", String::as_str);
        alias.map_or((&path[..depth], item), |target| self.home(target))
    }

    /// Each import, as one between two members of the innermost folder that holds both its ends.
    fn edges(&self) -> BTreeSet<Edge<'_>> {
        let edges = self.found.iter().map(|(importer, path)| {
            let (home, item) = self.home(path);
            let depth = importer.iter().zip(home).take_while(|(one, other)| one == other).count();
            let [from, to] =
                [importer, home].map(|it| it.get(depth).map_or(ITSELF, String::as_str));
            let text = format!("`{}` imports `{}::{item}`", importer.join("::"), home.join("::"));
            Edge { folder: &home[..depth], from, to, text }
        });
        let is_folder = |names: &[String]| self.source.join(names.join("/")).is_dir();
        edges.filter(|edge| edge.from != edge.to && is_folder(edge.folder)).collect()
    }

    /// What is wrong with the imports, if the top-level modules are to stand in this order.
    fn faults(&self, layers: &[&str]) -> Vec<String> {
        let rank = |module: &str| layers.iter().position(|layer| *layer == module);
        let unlisted = self.modules.iter().filter(|it| it.len() == 1 && rank(&it[0]).is_none());
        let unlisted = unlisted.map(|module| {
            format!(
                "`{}` has no layer: add it to LAYERS in tests/layers.rs, after the modules that \
                 import it and before those that it imports",
                module[0]
            )
        });
        let upward = self
            .edges()
            .into_iter()
            .filter(|edge| edge.folder.is_empty() && rank(edge.to) < rank(edge.from));
        let advice = "from a higher layer: move what both need to a lower module";
        unlisted.chain(upward.map(|edge| format!("{} {advice}", edge.text))).collect()
    }

    /// The imports that are left once those that begin or end a chain are taken away.
    fn circles(&self) -> Vec<String> {
        let mut edges = self.edges();
        loop {
            let count = edges.len();
            let (importers, imported): (BTreeSet<_>, BTreeSet<_>) =
                edges.iter().map(|it| ((it.folder, it.from), (it.folder, it.to))).unzip();
            edges.retain(|it| {
                imported.contains(&(it.folder, it.from)) && importers.contains(&(it.folder, it.to))
            });
            if edges.len() == count {
                return edges.into_iter().map(|edge| edge.text).collect();
            }
        }
    }
}

/// Stands for a folder's `mod.rs`, or the crate's root, among the folder's members.
const ITSELF: &str = "";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edge<'a> {
    folder: &'a [String],
    from: &'a str,
    to: &'a str,
    text: String,
}

/// Whether one of the attributes is a `cfg` that can hold only in tests.
fn is_for_tests(attributes: &[Attribute]) -> bool {
    fn needs_test(condition: &Meta) -> bool {
        let parser = syn::punctuated::Punctuated::<Meta, syn::Token![,]>::parse_terminated;
        match condition {
            Meta::Path(flag) => flag.is_ident("test") || flag.is_ident("doctest"),
            Meta::List(list) if list.path.is_ident("cfg") || list.path.is_ident("all") => {
                list.parse_args_with(parser).is_ok_and(|parts| parts.iter().any(needs_test))
            }
            _ => false,
        }
    }
    attributes.iter().any(|each| each.path().is_ident("cfg") && needs_test(&each.meta))
}

/// Visits these kinds of node unless they are for tests.
macro_rules! unless_for_tests {
    ($($visit:ident: $node:ident),*) => {$(
        fn $visit(&mut self, node: &syn::$node) {
            if !is_for_tests(&node.attrs) {
                visit::$visit(self, node);
            }
        }
    )*};
}

impl Visit<'_> for Imports {
    unless_for_tests! {
        visit_item_const: ItemConst, visit_item_enum: ItemEnum, visit_item_fn: ItemFn,
        visit_item_impl: ItemImpl, visit_item_macro: ItemMacro, visit_item_static: ItemStatic,
        visit_item_struct: ItemStruct, visit_item_trait: ItemTrait, visit_item_type: ItemType,
        visit_impl_item_fn: ImplItemFn, visit_field: Field, visit_field_value: FieldValue,
        visit_local: Local
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if is_for_tests(&item.attrs) {
            return;
        }
        self.module.push(item.ident.to_string());
        self.modules.insert(self.module.clone());
        if let Some((_, items)) = &item.content {
            items.iter().for_each(|item: &Item| self.visit_item(item));
        } else {
            let path = self.source.join(self.module.join("/"));
            let file = path.with_extension("rs");
            self.walk(&if file.exists() { file } else { path.join("mod.rs") });
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.note_use(&item.tree, Vec::new(), !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&path.segments.iter().map(|each| each.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    /// A macro's body is only tokens, in which a path is a run of names joined by `::`.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens.clone() {
            match &token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) => {
                    if colons != 2 {
                        path.clear();
                    }
                    path.push(name.to_string());
                    self.note(&path);
                }
                TokenTree::Group(group) => {
                    match syn::parse2::<UseTree>(token.clone().into()) {
                        Ok(tree) if colons == 2 => self.note_use(&tree, path.clone(), false),
                        _ => self.visit_token_stream(&group.stream()),
                    }
                    path.clear();
                }
                _ => path.clear(),
            }
            colons = 0;
        }
    }
}

fn imports_of(root: &str) -> Imports {
    Imports::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root))
}

#[test]
fn imports_point_down() {
    let faults = imports_of("src/lib.rs").faults(LAYERS);
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn no_folder_has_a_circle() {
    let circles =
        ["src/lib.rs", "src/bin/redlatch/main.rs"].map(|it| imports_of(it).circles()).concat();
    assert!(circles.is_empty(), "these imports go in a circle:\n{}\n", circles.join("\n"));
}

/// The faults of a crate whose module `low`, below `high`, has this text.
fn faults_of(low: &str, layers: &[&str]) -> Vec<String> {
    let source = tempfile::tempdir().unwrap();
    let root = "mod high { use crate::low::Part; } mod low; pub use high::{Thing, Old as New};";
    fs::write(source.path().join("lib.rs"), root).unwrap();
    fs::write(source.path().join("low.rs"), low).unwrap();
    Imports::of(&source.path().join("lib.rs")).faults(layers)
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for low in [
        "use crate::high::Thing;",
        "use crate::{low::Part, high::{self}};",
        "use crate::Thing;",
        "use crate::*;",
        "use super::New;",
        "mod inner { use super::super::high; }",
        "fn f() -> Vec<crate::Thing> {}",
        "fn f() { crate::high::act!() }",
        "fn f() { assert!(crate::high::is_up()) }",
        "macro_rules! m { () => { $crate::Thing } }",
        "macro_rules! m { () => { use $crate::{low, Thing}; } }",
        "#[cfg(any(test, feature = \"x\"))] use crate::Thing;",
    ] {
        assert_eq!(faults_of(low, &["high", "low"]).len(), 1, "{low}");
    }
}

#[test]
fn documentation_and_tests_may_point_up() {
    for low in [
        "/// See [`crate::Thing`].\npub(crate) struct Part;",
        "#[cfg(test)] mod tests { use crate::Thing; }",
        "#[cfg(all(test, unix))] use crate::Thing;",
        "impl Part { #[cfg(test)] fn f(_: crate::Thing) {} }",
        "mod inner { use super::Thing; }",
    ] {
        assert_eq!(faults_of(low, &["high", "low"]), [""; 0], "{low}");
    }
}

#[test]
fn a_module_needs_a_layer() {
    assert!(faults_of("", &["high"])[0].contains("`low` has no layer"));
}

#[test]
fn a_circle_is_found_through_siblings_reexports_and_the_folders_own_file() {
    for (own, a, b, imports_in_circle) in [
        ("", "use super::b::B;", "use super::A;", 2),
        ("", "use super::b::B;", "fn f() { crate::folder::a::f() }", 2),
        ("struct Own(A);", "use super::b::B;", "use super::Own;", 3),
        ("struct Own;", "use super::{Own, b::B};", "use super::Own;", 0),
        ("fn f(a: u8) -> u8 { a }", "use super::f;", "", 0),
    ] {
        let source = tempfile::tempdir().unwrap();
        let write = |file, text: &str| fs::write(source.path().join(file), text).unwrap();
        fs::create_dir(source.path().join("folder")).unwrap();
        write("lib.rs", "mod folder;");
        write("folder/mod.rs", &format!("mod a; mod b; pub use a::A; {own}"));
        write("folder/a.rs", a);
        write("folder/b.rs", b);
        let circles = Imports::of(&source.path().join("lib.rs")).circles();
        assert_eq!(circles.len(), imports_in_circle, "{circles:?}");
    }
}
