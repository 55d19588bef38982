//! The tables of ND4J's FlatGraph that the importer reads. The numbers are their fields' slots.

use ndgraph_ops::nd4j;
use ndgraph_runtime::{NDArray, files::nd4j_array};
use ndgraph_shape::{DType, ErrorKind, Result};

use super::flatbuffer::{Table, corrupt};
use crate::formats::import::check_node_count;

const PLACEHOLDER: i8 = 3;

/// A node's or a variable's id, and which of the node's outputs is meant.
pub type Id = (i32, i32);

pub struct FlatGraph {
    pub variables: Vec<FlatVariable>,
    pub nodes: Vec<FlatNode>,
}

pub struct FlatVariable {
    pub id: Id,
    pub name: String,
    pub dtype_code: i8,
    /// A placeholder's extents, negative where they are open.
    pub shape: Option<Vec<i64>>,
    /// `None` also for strings, and other dtypes that arrays cannot have.
    pub array: Option<NDArray>,
    pub is_placeholder: bool,
    pub control_deps: Vec<String>,
}

pub struct FlatNode {
    pub id: i32,
    pub name: String,
    pub op_type: i8,
    pub op_num: i64,
    pub op_name: String,
    pub inputs: Vec<Id>,
    pub control_deps: Vec<String>,
    pub output_names: Vec<String>,
    pub output_dtype_codes: Vec<i8>,
    pub i_args: Vec<i64>,
    pub t_args: Vec<f64>,
    pub b_args: Vec<bool>,
    pub d_arg_codes: Vec<i8>,
    pub dimensions: Vec<i64>,
    pub scalar: Option<NDArray>,
    pub properties: Vec<Property>,
}

/// A field of the Java op object.
pub struct Property {
    name: String,
    /// Bools are 0 and 1.
    pub integers: Vec<i64>,
    pub strings: Vec<String>,
}

pub fn dtype(code: i8) -> Option<DType> {
    nd4j::dtype(code.into()).ok()
}

impl FlatGraph {
    pub fn read(table: Table<'_>) -> Result<Self> {
        let nodes = table.tables(2)?;
        check_node_count(nodes.len())?;
        let variables = table.tables(1)?.into_iter().map(FlatVariable::read).collect::<Result<Vec<_>>>()?;
        if variables.is_empty() {
            return Err(corrupt("it has no variables"));
        }
        Ok(Self { variables, nodes: nodes.into_iter().map(FlatNode::read).collect::<Result<_>>()? })
    }
}

impl FlatVariable {
    fn read(table: Table<'_>) -> Result<Self> {
        let (name, dtype_code) = (table.string(1)?, table.number(2)?);
        let array = array(table.table(4)?, dtype(dtype_code));
        Ok(Self {
            id: id(table.table(0)?.ok_or_else(|| corrupt("a variable has no id"))?)?,
            array: array.map_err(|error| error.context(format_args!("variable `{name}`")))?,
            shape: table.has(3)?.then(|| table.numbers(3)).transpose()?,
            is_placeholder: table.number::<i8>(6)? == PLACEHOLDER,
            control_deps: table.strings(7)?,
            name,
            dtype_code,
        })
    }
}

impl FlatNode {
    fn read(table: Table<'_>) -> Result<Self> {
        let inputs = match table.has(6)? {
            true => table.tables(6)?.into_iter().map(id).collect::<Result<_>>()?,
            false => table.numbers(5)?.into_iter().map(|id| (id, 0)).collect(),
        };
        let name = table.string(1)?;
        Ok(Self {
            id: table.number(0)?,
            op_type: table.number(2)?,
            op_num: table.number(3)?,
            properties: table.tables(4)?.into_iter().map(Property::read).collect::<Result<_>>()?,
            t_args: table.numbers(8)?,
            i_args: table.numbers(9)?,
            b_args: table.bytes(10)?.iter().map(|&flag| flag != 0).collect(),
            dimensions: table.numbers::<i32>(11)?.into_iter().map(i64::from).collect(),
            output_names: table.strings(15)?,
            op_name: table.string(16)?,
            output_dtype_codes: table.numbers(17)?,
            scalar: array(table.table(18)?, None)
                .map_err(|error| error.context(format_args!("node `{name}`")))?,
            control_deps: [table.strings(19)?, table.strings(20)?].concat(),
            d_arg_codes: table.numbers(22)?,
            name,
            inputs,
        })
    }

    pub fn property(&self, name: &str) -> Option<&Property> {
        self.properties.iter().find(|property| property.name == name)
    }

    /// How messages refer to it: ``node `fc1` (mmul)``.
    pub fn label(&self) -> String {
        format!("node `{}` ({})", self.name, self.op_name)
    }
}

impl Property {
    fn read(table: Table<'_>) -> Result<Self> {
        let narrow = table.numbers::<i32>(1)?.into_iter().map(i64::from);
        let flags = table.bytes(5)?.iter().map(|&flag| i64::from(flag != 0));
        let integers = narrow.chain(table.numbers(2)?).chain(flags).collect();
        Ok(Self { name: table.string(0)?, integers, strings: table.strings(6)? })
    }
}

fn id(table: Table<'_>) -> Result<Id> {
    Ok((table.number(0)?, table.number(1)?))
}

/// An empty array has the `declared` dtype of its variable, since its own is often wrong.
fn array(table: Option<Table<'_>>, declared: Option<DType>) -> Result<Option<NDArray>> {
    let Some(table) = table else { return Ok(None) };
    let (shape_info, data) = (table.numbers(0)?, table.bytes(1)?);
    let Some(dtype) = declared.filter(|_| data.is_empty()).or(dtype(table.number(2)?)) else {
        return Ok(None);
    };
    let array = nd4j_array(&shape_info, dtype, data, table.number::<i8>(3)? == 1);
    table.file().done_with(data);
    array.map(Some).map_err(|error| if error.kind() == ErrorKind::Memory { error } else { corrupt(error) })
}
