import os
import uuid

import sqlalchemy as sa
from fastapi import FastAPI

url = "postgresql+psycopg://{POSTGRES_USER}:{POSTGRES_PASSWORD}@{POSTGRES_SERVER}:{POSTGRES_PORT}/{POSTGRES_DB}"
engine = sa.create_engine(
    sa.make_url(url.format_map({**os.environ, "POSTGRES_PASSWORD": "-"})).set(password=os.environ["POSTGRES_PASSWORD"])
)
lines = sa.Table("batch_lines", sa.MetaData(), sa.Column("batch_id", sa.Uuid), sa.Column("sku", sa.Text))
app = FastAPI()


@app.put("/batches/{batch}")
def add(batch: uuid.UUID) -> None:
    with engine.begin() as db:
        db.execute(lines.insert().values(batch_id=batch, sku="bolt"))


@app.delete("/batches/{batch}")
def remove(batch: uuid.UUID) -> None:
    with engine.begin() as db:
        db.execute(lines.delete().where(lines.c.batch_id == batch))


@app.get("/lines")
def batches() -> list[uuid.UUID]:
    with engine.connect() as db:
        return list(db.scalars(sa.select(lines.c.batch_id)))
