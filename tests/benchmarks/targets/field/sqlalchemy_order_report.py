"""Reproduces sqlalchemy/sqlalchemy#6869."""

import time

from sqlalchemy import Column, ForeignKey, Integer, Text, create_engine, select
from sqlalchemy.orm import Session, declarative_base, joinedload, load_only, relationship

Base = declarative_base()


def table(name, parent=None):
    columns = {"__tablename__": name, "id": Column(Integer, primary_key=True), "label": Column(Text)}
    if parent:
        columns["parent_id"] = Column(ForeignKey(parent.id))
        columns["parent"] = relationship(parent, backref=name)
    return type(name.title(), (Base,), columns)


Customer = table("customers")
Order = table("orders", Customer)
Item, Payment, Shipment, Note = (table(name, Order) for name in ("items", "payments", "shipments", "notes"))
engine = create_engine("sqlite:///shop.db")
Base.metadata.create_all(engine)
with Session(engine) as session:
    session.add_all(Customer(orders=[Order(items=[Item(label="book")])]) for _ in range(20))
    session.commit()


def order_history(customer_id):
    details = joinedload(Customer.orders).options(
        joinedload(Order.items).options(load_only(Item.label, Item.parent_id)),
        joinedload(Order.payments).options(load_only(Payment.label, Payment.parent_id)),
        joinedload(Order.shipments).options(load_only(Shipment.label, Shipment.parent_id)),
        joinedload(Order.notes).options(load_only(Note.label, Note.parent_id)),
    )
    with Session(engine) as session:
        query = select(Customer).where(Customer.id == customer_id).options(details)
        return len(session.execute(query).unique().scalar_one().orders)


for view in range(600):
    order_history(view % 20 + 1)
    time.sleep(0.012)
