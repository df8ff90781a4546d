package mohair.minicluster;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Callable;

/** Implements one of Hadoop's interfaces with the answers that it is given, and refuses the other methods by name. */
final class StandIn<T> implements InvocationHandler {
  interface Answer {
    Object to(Object[] arguments) throws Exception;
  }

  private final Class<T> type;
  private final Object id;
  private final Map<String, Answer> answers = new HashMap<>();

  /** Two stand-ins of one type are equal if their ids are. */
  StandIn(Class<T> type, Object id) {
    this.type = type;
    this.id = id;
    answer("toString", id::toString);
    answer("hashCode", id::hashCode);
    answer("equals", arguments -> standsInForTheSame(arguments[0]));
  }

  StandIn<T> answer(String method, Callable<?> answer) {
    return answer(method, arguments -> answer.call());
  }

  StandIn<T> answer(String method, Answer answer) {
    answers.put(method, answer);
    return this;
  }

  T build() {
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, this));
  }

  @Override
  public Object invoke(Object self, Method method, Object[] arguments) throws Exception {
    Answer answer = answers.get(method.getName());
    if (answer == null) {
      throw new Unsupported(type.getSimpleName() + "." + method.getName());
    }
    return answer.to(arguments);
  }

  private boolean standsInForTheSame(Object other) {
    if (!type.isInstance(other) || !Proxy.isProxyClass(other.getClass())) {
      return false;
    }
    InvocationHandler handler = Proxy.getInvocationHandler(other);
    return handler instanceof StandIn && ((StandIn<?>) handler).id.equals(id);
  }
}
