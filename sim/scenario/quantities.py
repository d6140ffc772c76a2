"""Field types for quantities. In Python they are seconds, per second, fractions and per hour."""

from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer

from sim import units

Duration = Annotated[
    float, BeforeValidator(units.parse_duration), PlainSerializer(units.dump_duration)
]
PositiveDuration = Annotated[Duration, Field(gt=0)]
Rate = Annotated[float, BeforeValidator(units.parse_rate), PlainSerializer(units.dump_rate)]
PositiveRate = Annotated[Rate, Field(gt=0)]
Share = Annotated[float, BeforeValidator(units.parse_share), PlainSerializer(units.dump_share)]
Cost = Annotated[float, BeforeValidator(units.parse_cost), PlainSerializer(units.dump_cost)]
Size = Annotated[float, BeforeValidator(units.parse_size), PlainSerializer(units.dump_size)]
Bandwidth = Annotated[
    float, BeforeValidator(units.parse_bandwidth), PlainSerializer(units.dump_bandwidth)
]
Whole = Annotated[int, BeforeValidator(units.parse_count), Field(ge=0)]
Count = Annotated[int, BeforeValidator(units.parse_count), Field(ge=1)]
NodeCount = Annotated[Count, Field(le=10_000)]
Factor = Annotated[float, Field(gt=0, le=1_000_000, strict=True)]
