package bank;

import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;
import jakarta.persistence.LockModeType;
import jakarta.persistence.PersistenceException;
import jakarta.persistence.Version;
import java.util.UUID;
import java.util.function.Consumer;
import org.hibernate.exception.ConstraintViolationException;

/** Has races, each beside its fixes. */
public record Bank(Transactions transactions) {
    /** Runs work in a transaction of its own, or in the test's. */
    public interface Transactions {
        void run(Consumer<EntityManager> work);
    }

    @Entity(name = "wallets")
    public static class Wallet {
        @Id UUID id;
        int balance;
    }

    @Entity(name = "versioned_wallets")
    public static class VersionedWallet {
        @Id UUID id;
        int balance;
        @Version int version;
    }

    @Entity(name = "members")
    public static class Member {
        @Id
        @GeneratedValue(strategy = GenerationType.IDENTITY)
        Integer id;

        String email;
    }

    @Entity(name = "subscriptions")
    public static class Subscription {
        @Id
        @GeneratedValue(strategy = GenerationType.IDENTITY)
        Integer id;

        String email;
    }

    void deposit(UUID id) {
        transactions.run(entities -> entities.find(Wallet.class, id).balance += 5);
    }

    void depositForUpdate(UUID id) {
        transactions.run(entities -> entities.find(Wallet.class, id, LockModeType.PESSIMISTIC_WRITE).balance += 5);
    }

    void depositAtomically(UUID id) {
        transactions.run(entities -> {
            entities.find(Wallet.class, id);
            var update = entities.createQuery("update wallets set balance = balance + 5 where id = ?1");
            update.setParameter(1, id).executeUpdate();
        });
    }

    void depositWithVersion(UUID id) {
        transactions.run(entities -> entities.find(VersionedWallet.class, id).balance += 5);
    }

    void depositWithAdvisoryLock(UUID id) {
        transactions.run(entities -> {
            entities.createNativeQuery("SELECT pg_advisory_xact_lock(?1)").setParameter(1, id.hashCode()).getResultList();
            entities.find(Wallet.class, id).balance += 5;
        });
    }

    void reset(UUID id) {
        transactions.run(entities -> entities.find(Wallet.class, id).balance = 105);
    }

    void depositSerializably(UUID id) {
        transactions.run(entities -> {
            entities.createNativeQuery("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").executeUpdate();
            entities.find(Wallet.class, id).balance += 5;
        });
    }

    void depositWithRetry(UUID id) {
        try {
            depositSerializably(id);
        } catch (PersistenceException failure) {
            depositSerializably(id);
        }
    }

    static long count(EntityManager entities, String table, UUID id) {
        var query = entities.createQuery("select count(*) from " + table + " where email = ?1", Long.class);
        return query.setParameter(1, id.toString()).getSingleResult();
    }

    void signUp(UUID id) {
        transactions.run(entities -> {
            if (count(entities, "members", id) == 0) {
                var member = new Member();
                member.email = id.toString();
                entities.persist(member);
            }
        });
    }

    void subscribe(UUID id) {
        transactions.run(entities -> {
            if (count(entities, "subscriptions", id) == 0) {
                var subscription = new Subscription();
                subscription.email = id.toString();
                entities.persist(subscription);
            }
        });
    }

    void signUpOnConflict(UUID id) {
        transactions.run(entities -> {
            if (count(entities, "members", id) == 0) {
                var insert = entities.createNativeQuery("INSERT INTO members (email) VALUES (?1) ON CONFLICT DO NOTHING");
                insert.setParameter(1, id.toString()).executeUpdate();
            }
        });
    }

    /** Returns whether the member is new. */
    boolean signUpCatching(UUID id) {
        try {
            signUp(id);
            return true;
        } catch (ConstraintViolationException taken) {
            return false;
        }
    }
}
