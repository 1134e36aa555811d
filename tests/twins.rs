//! Every public type with an async method has a twin in `blocking`, with all of its methods.
//!
//! Macros make many of the methods, so this reads tokens. A macro that is called inside an `impl`,
//! or with a type's name first, gives that type the methods in the call and those in the macro's
//! arms. An arm that starts with `@word` counts only if the call names that word.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A token, or a group of them in brackets.
#[derive(Clone, Default)]
struct Token {
    text: String,
    inside: Vec<Token>,
}

fn tokens(stream: TokenStream) -> Vec<Token> {
    let convert = |tree| match tree {
        TokenTree::Group(group) => {
            let text = if group.delimiter() == Delimiter::Brace { "{}" } else { "()" };
            Token { text: text.into(), inside: tokens(group.stream()) }
        }
        other => Token { text: other.to_string(), ..Token::default() },
    };
    stream.into_iter().map(convert).collect()
}

fn texts(tokens: &[Token]) -> Vec<&str> {
    tokens.iter().map(|token| token.text.as_str()).collect()
}

/// The tokens of every file under `path`, apart from the tests and those under `skipped`.
fn read(path: &Path, skipped: &Path) -> Vec<Token> {
    if path == skipped || path.ends_with("src/tests") {
        Vec::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|it| read(&it.unwrap().path(), skipped)).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        tokens(fs::read_to_string(path).unwrap().parse().unwrap())
    } else {
        Vec::new()
    }
}

/// Methods by name, with whether each is async.
type Methods = BTreeMap<String, bool>;

struct Api<'a> {
    source: &'a [Token],
    /// In `blocking` a macro adds the `pub`, and a trait's methods never have one.
    needs_pub: bool,
}

impl Api<'_> {
    fn types(&self) -> BTreeMap<String, Methods> {
        let (mut types, words) = (BTreeMap::<_, Methods>::new(), texts(self.source));
        for start in 0..words.len() {
            let (name, methods) = match words[start..] {
                ["impl", name, "{}", ..] => (name, self.methods(&self.source[start + 2].inside)),
                ["pub", "trait", name, ..] => {
                    let body = self.source[start..].iter().find(|it| it.text == "{}").unwrap();
                    (name, Self { needs_pub: false, ..*self }.methods(&body.inside))
                }
                [_, "!", "()", ..] => match self.source[start + 2].inside.first() {
                    Some(first) => (&*first.text, self.methods(&self.source[start..start + 3])),
                    None => continue,
                },
                _ => continue,
            };
            types.entry(name.to_owned()).or_default().extend(methods);
        }
        types
    }

    fn methods(&self, body: &[Token]) -> Methods {
        let (mut methods, words) = (Methods::new(), texts(body));
        for (start, token) in body.iter().enumerate() {
            match words[start..] {
                ["fn", name, ref rest @ ..] => {
                    let is_async = words[..start].ends_with(&["async"]);
                    let is_pub = words[..start - usize::from(is_async)].ends_with(&["pub"]);
                    let signature = rest.split(|word| ["{}", ";"].contains(word)).next().unwrap();
                    let is_future = signature.windows(3).any(|it| it == [">", "impl", "Future"]);
                    if name != "$" && (is_pub || !self.needs_pub) {
                        methods.insert(name.to_owned(), is_async || is_future);
                    }
                }
                [name, "!", "()", ..] => {
                    methods.extend(self.expansion(name, &body[start + 2].inside));
                }
                _ => methods.extend(self.methods(&token.inside)),
            }
        }
        methods
    }

    fn expansion(&self, name: &str, call: &[Token]) -> Methods {
        let call = texts(call);
        let is_definition = |it: &&[Token]| texts(&it[..3]) == ["macro_rules", "!", name];
        let definition = self.source.windows(4).find(is_definition);
        // A macro that calls itself reaches an arm that its first call has counted.
        let Some(definition) = definition.filter(|_| call.first() != Some(&"@")) else {
            return Methods::new();
        };
        let applies = |arm: &&[Token]| match texts(&arm[0].inside)[..] {
            ["@", word, ..] => call.contains(&word),
            _ => true,
        };
        let arms = definition[3].inside.chunks(5).filter(applies);
        arms.flat_map(|arm| self.methods(&arm[3].inside)).collect()
    }
}

/// The methods of exported types that need a twin, and those of them that have none.
fn compare(exports: &[&str], library: &[Token], blocking: &[Token]) -> [BTreeSet<String>; 2] {
    let twins = Api { source: blocking, needs_pub: false }.types();
    let (mut needed, mut missing) = Default::default();
    for (name, methods) in (Api { source: library, needs_pub: true }).types() {
        if exports.contains(&name.as_str()) && methods.values().any(|&is_async| is_async) {
            for method in methods.keys() {
                BTreeSet::insert(&mut needed, format!("{name}::{method}"));
                if !twins.get(&name).is_some_and(|twin| twin.contains_key(method)) {
                    BTreeSet::insert(&mut missing, format!("{name}::{method}"));
                }
            }
        }
    }
    [needed, missing]
}

#[test]
fn every_async_method_has_a_blocking_twin() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let blocking = source.join("blocking");
    let root = read(&source.join("lib.rs"), &blocking);
    let exports: Vec<_> = root.iter().flat_map(|it| [texts(&it.inside), vec![&it.text]]).collect();
    let [needed, missing] =
        compare(&exports.concat(), &read(&source, &blocking), &read(&blocking, &source));

    assert!(missing.is_empty(), "src/blocking lacks {missing:#?}");
    // One for each way in which the library declares a method.
    for method in [
        "Mutex::lock",
        "Mutex::with_linger",
        "Client::lock_many",
        "ClientBuilder::connect_quorum",
        "Leadership::run",
        "OnceGuard::unlock",
        "Guard::extend",
        "Lock::try_lock",
    ] {
        assert!(needed.contains(method), "{method} was not found");
    }
}

#[test]
fn a_missing_twin_is_found_however_its_original_is_declared() {
    let macros = "macro_rules! m { ($t:ident) => { pub fn kept() {} }; \
                  (@more) => { pub async fn wait() {} }; }";
    let twin =
        tokens("methods!(Thing { fn kept() {} }); impl Other { fn wait() {} }".parse().unwrap());
    for (library, expected) in [
        ("impl Thing { pub async fn wait() {} }", 1),
        ("impl Thing { pub fn wait() -> impl Future {} }", 1),
        ("pub trait Thing: Send { async fn wait(); }", 1),
        ("impl Thing { m!(more); }", 1),
        ("m!(Thing, more);", 1),
        ("m!(Thing);", 0),
        ("impl Thing { pub(crate) async fn wait() {} }", 0),
    ] {
        let source = tokens(format!("{macros} {library}").parse().unwrap());
        let [_, missing] = compare(&["Thing"], &source, &twin);
        assert_eq!(missing.len(), expected, "{library}");
    }
}
