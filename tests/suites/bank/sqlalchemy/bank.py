import uuid
from typing import ClassVar

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    pass


class Wallet(Base):
    __tablename__ = "wallets"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    balance: Mapped[int]


class VersionedWallet(Base):
    __tablename__ = "versioned_wallets"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    balance: Mapped[int]
    version: Mapped[int] = mapped_column()
    __mapper_args__: ClassVar = {"version_id_col": version}


class Member(Base):
    __tablename__ = "members"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]


class Subscription(Base):
    __tablename__ = "subscriptions"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]


def deposit(session, key):
    session.get(Wallet, key).balance += 5
    session.commit()


def deposit_for_update(session, key):
    session.get(Wallet, key, with_for_update=True).balance += 5
    session.commit()


def deposit_atomically(session, key):
    session.get(Wallet, key).balance = Wallet.balance + 5
    session.commit()


def deposit_with_version(session, key):
    session.get(VersionedWallet, key).balance += 5
    session.commit()


def deposit_with_advisory_lock(session, key):
    session.execute(select(func.pg_advisory_xact_lock(func.hashtext(str(key)))))
    deposit(session, key)


def reset(session, key):
    session.get(Wallet, key).balance = 105
    session.commit()


def deposit_serializably(session, key):
    session.connection(execution_options={"isolation_level": "SERIALIZABLE"})
    deposit(session, key)


def deposit_with_retry(session, key):
    try:
        deposit_serializably(session, key)
    except OperationalError:
        session.rollback()
        deposit_with_retry(session, key)


def find(session, model, email):
    return session.scalars(select(model).filter_by(email=email)).all()


def sign_up(session, email):
    if not find(session, Member, email):
        session.add(Member(email=email))
        session.commit()


def subscribe(session, email):
    if not find(session, Subscription, email):
        session.add(Subscription(email=email))
        session.commit()


def sign_up_on_conflict(session, email):
    if not find(session, Member, email):
        session.execute(insert(Member).values(email=email).on_conflict_do_nothing())
        session.commit()


def sign_up_catching(session, email):
    try:
        sign_up(session, email)
    except IntegrityError:
        session.rollback()
