//! Writes small `.fb` files, with the slot numbers of ND4J's schema.

use ndgraph::{Graph, Result};
use tempfile::tempdir;

pub const BOOL: u8 = 1;
pub const FLOAT: u8 = 5;
pub const INT: u8 = 9;
pub const UTF8: u8 = 50;

#[derive(Clone)]
pub enum Field {
    Inline(Vec<u8>),
    /// A count of elements, and their bytes.
    Vector(usize, Vec<u8>),
    Table(Fields),
    Offsets(Vec<Field>),
}

/// By slot.
type Fields = Vec<(usize, Field)>;

use Field::{Inline, Offsets, Table, Vector};

impl Field {
    /// A file with this as its root.
    pub fn into_file(self) -> Vec<u8> {
        let mut bytes = vec![0; 4];
        append(&mut bytes, 0, &self);
        bytes
    }
}

fn text(text: &str) -> Field {
    Vector(text.len(), text.into())
}

fn longs(values: &[i64]) -> Field {
    Vector(values.len(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn pair(id: usize, index: usize) -> Field {
    Table(vec![
        (0, Inline((id as i32).to_le_bytes().into())),
        (1, Inline((index as i32).to_le_bytes().into())),
    ])
}

/// Appends `field`, and points the offset at `from` to it.
fn append(bytes: &mut Vec<u8>, from: usize, field: &Field) {
    let (mut start, mut children) = (bytes.len(), Vec::new());
    match field {
        Inline(_) => unreachable!(),
        Vector(count, data) => bytes.extend([&(*count as u32).to_le_bytes(), &data[..]].concat()),
        Offsets(items) => {
            bytes.extend((items.len() as u32).to_le_bytes());
            children.extend((1..).map(|index| start + 4 * index).zip(items));
            bytes.resize(start + 4 + 4 * items.len(), 0);
        }
        Table(fields) => {
            let vtable = start;
            start += 4 + 2 * (1 + fields.iter().map(|field| field.0).max().unwrap_or(0));
            bytes.extend(((start - vtable) as u16).to_le_bytes());
            bytes.resize(start, 0);
            bytes.extend(((start - vtable) as i32).to_le_bytes());
            for (slot, field) in fields {
                let position = bytes.len();
                bytes[vtable + 4 + 2 * slot..][..2]
                    .copy_from_slice(&((position - start) as u16).to_le_bytes());
                if let Inline(data) = field {
                    bytes.extend(data);
                } else {
                    bytes.extend([0; 4]);
                    children.push((position, field));
                }
            }
        }
    }
    bytes[from..from + 4].copy_from_slice(&((start - from) as u32).to_le_bytes());
    children.into_iter().for_each(|(position, child)| append(bytes, position, child));
}

#[derive(Default)]
pub struct File {
    /// Each variable's name, id and further fields.
    variables: Vec<(String, (usize, usize), Fields)>,
    /// Each node's fields and inputs.
    nodes: Vec<(Fields, Vec<String>)>,
}

impl File {
    fn variable(&mut self, name: &str, kind: u8, dtype: u8, field: (usize, Field)) -> &mut Self {
        let fields = vec![(2, Inline(vec![dtype])), (6, Inline(vec![kind])), field];
        self.variables.push((name.into(), (self.variables.len(), 0), fields));
        self
    }

    pub fn placeholder(&mut self, name: &str, dtype: u8, shape: &[i64]) -> &mut Self {
        self.variable(name, 3, dtype, (3, longs(shape)))
    }

    /// A constant with big-endian `data`.
    pub fn stored(&mut self, name: &str, dtype: u8, shape_info: &[i64], data: Vec<u8>) -> &mut Self {
        let array = vec![
            (0, longs(shape_info)),
            (1, Vector(data.len(), data)),
            (2, Inline(vec![dtype])),
            (3, Inline(vec![1])),
        ];
        self.variable(name, 1, dtype, (4, Table(array)))
    }

    pub fn int(&mut self, name: &str, value: i32) -> &mut Self {
        self.stored(name, INT, &[0, 1 << 17, 1, 99], value.to_be_bytes().into())
    }

    /// Makes the latest variable live only if `name` is.
    pub fn guarded_by(&mut self, name: &str) -> &mut Self {
        self.variables.last_mut().unwrap().2.push((7, Offsets(vec![text(name)])));
        self
    }

    /// Adds a node from a line such as `y = add a b`, with an output for each of `dtypes`.
    pub fn typed(&mut self, line: &str, op_type: u8, number: i64, dtypes: &[u8]) -> &mut Self {
        let words: Vec<_> = line.split(' ').collect();
        let (name, id) = (words[0], self.variables.len());
        for (index, &dtype) in dtypes.iter().enumerate() {
            let name = if index == 0 { name.into() } else { format!("{name}:{index}") };
            self.variables.push((name, (id, index), vec![(2, Inline(vec![dtype])), (6, Inline(vec![2]))]));
        }
        let fields = vec![
            (0, Inline((id as i32).to_le_bytes().into())),
            (1, text(name)),
            (2, Inline(vec![op_type])),
            (3, Inline(number.to_le_bytes().into())),
            (16, text(words[2])),
        ];
        self.nodes.push((fields, words[3..].iter().map(|&input| input.into()).collect()));
        self
    }

    /// Adds a node on int32 values for each line. The last word of an `enter` is its frame.
    pub fn nodes(&mut self, lines: &str) -> &mut Self {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            match line.split(' ').nth(2).unwrap() {
                "switch" => self.typed(line, 119, 30, &[INT, INT]),
                "merge" => self.typed(line, 119, 60, &[INT]),
                "loop_cond" => self.typed(line, 119, 70, &[BOOL]),
                "next_iteration" => self.typed(line, 119, 80, &[INT]),
                "exit" => self.typed(line, 119, 90, &[INT]),
                "enter" => {
                    let (line, frame) = line.rsplit_once(' ').unwrap();
                    self.typed(line, 119, 100, &[INT]).with(9, longs(&[frame.parse().unwrap()]))
                }
                "less" | "Assert" | "noop" => self.typed(line, 21, 0, &[BOOL]),
                "tensorarrayv3" => self.typed(line, 21, 0, &[BOOL, FLOAT]),
                _ => self.typed(line, 21, 0, &[INT]),
            };
        }
        self
    }

    pub fn with(&mut self, slot: usize, field: Field) -> &mut Self {
        self.nodes.last_mut().unwrap().0.push((slot, field));
        self
    }

    /// Gives the latest node a control dependency.
    pub fn after(&mut self, name: &str) -> &mut Self {
        self.with(19, Offsets(vec![text(name)]))
    }

    pub fn encode(&self) -> Vec<u8> {
        let variables = self.variables.iter().map(|(name, (id, index), fields)| {
            Table([&[(0, pair(*id, *index)), (1, text(name))], &fields[..]].concat())
        });
        let input = |name: &String| {
            let (id, index) =
                self.variables.iter().find(|variable| variable.0 == *name).map_or((999, 0), |found| found.1);
            pair(id, index)
        };
        // Backwards, since real files keep no order either.
        let nodes = self.nodes.iter().rev().map(|(fields, inputs)| {
            Table([&fields[..], &[(6, Offsets(inputs.iter().map(input).collect()))]].concat())
        });
        Table(vec![(1, Offsets(variables.collect())), (2, Offsets(nodes.collect()))]).into_file()
    }

    pub fn load(&self) -> Result<Graph> {
        load("graph.fb", &self.encode())
    }
}

pub fn load(name: &str, bytes: &[u8]) -> Result<Graph> {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    Graph::load(folder.path().join(name))
}
