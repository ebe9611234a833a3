"""The basic pair, with asyncpg and with SQLAlchemy."""

import asyncio
import os
import uuid

import asyncpg
import pytest
from sqlalchemy import create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


async def ingest_and_count(batch, count, *parameters):
    connection = await asyncpg.connect(os.environ["DATABASE_URL"])
    try:
        lines = [(batch, "bolt"), (batch, "nut")]
        await connection.executemany("INSERT INTO batch_lines (batch_id, sku) VALUES ($1, $2)", lines)
        return await connection.fetchval(count, *parameters)
    finally:
        await connection.close()


def test_flawed_asyncpg(batch):
    assert asyncio.run(ingest_and_count(batch, "SELECT count(*) FROM batch_lines")) == 2


def test_sound_asyncpg(batch):
    assert asyncio.run(ingest_and_count(batch, "SELECT count(*) FROM batch_lines WHERE batch_id = $1", batch)) == 2


class Base(DeclarativeBase):
    pass


class Line(Base):
    __tablename__ = "batch_lines"
    id: Mapped[int] = mapped_column(primary_key=True)
    batch_id: Mapped[uuid.UUID]
    sku: Mapped[str]


@pytest.fixture
def session(batch):
    engine = create_engine(os.environ["DATABASE_URL"].replace("postgres://", "postgresql+psycopg://"))
    with Session(engine) as opened:
        opened.add_all(Line(batch_id=batch, sku=sku) for sku in ["bolt", "nut"])
        yield opened
    engine.dispose()


def test_flawed_sqlalchemy(session):
    assert session.scalar(select(func.count()).select_from(Line)) == 2


def test_sound_sqlalchemy(session, batch):
    assert session.scalar(select(func.count()).where(Line.batch_id == batch)) == 2
