//! Queue and consumer arguments in AMQP's own types.

use amq_protocol::types::{AMQPValue, FieldTable};
use serde_json::{Map, Value};

pub fn field_table(arguments: &Map<String, Value>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in arguments {
        let value = match value {
            Value::Bool(flag) => AMQPValue::Boolean(*flag),
            Value::Number(number) => number
                .as_i64()
                .map_or_else(|| AMQPValue::Double(number.as_f64().unwrap_or_default()), AMQPValue::LongLongInt),
            text => AMQPValue::LongString(text.as_str().unwrap_or_default().into()),
        };
        table.insert(name.as_str().into(), value);
    }
    table
}
